# R's nonlinear fits. Run it in this folder: Rscript nonlinear.R
tight <- nls.control(tol = 1e-8, maxiter = 500, minFactor = 1e-10, nDcentral = TRUE, warnOnly = TRUE)
cases <- list(
  trees = list("trees", "Volume ~ g0*Girth^g1*Height^g2", list(g0 = 0.002, g1 = 2, g2 = 1)),
  trees_cone = list("trees", "Volume ~ g0*Girth^2*Height", list(g0 = 0.002)),
  trees_logged = list("trees", "log(Volume) ~ log(a + b*Girth^c)", list(a = 1, b = 0.1, c = 2)),
  michaelis = list("Puromycin", "rate ~ Vm*conc/(K + conc)", list(Vm = 200, K = 0.05)),
  michaelis_shift = list("Puromycin", 'rate ~ (Vm + d*(state == "treated"))*conc/(K + conc)',
                         list(Vm = 160, d = 40, K = 0.05)),
  michaelis_weighted = list("Puromycin", "rate ~ SSmicmen(conc, Vm, K)", list(Vm = 200, K = 0.05),
                            weights = "1/conc", subset = 'state == "treated"'),
  dnase = list("DNase", "density ~ SSlogis(log(conc), Asym, xmid, scal)",
               list(Asym = 3, xmid = 0, scal = 1), subset = "Run == 1"),
  dnase_four = list("DNase", "density ~ SSfpl(log(conc), A, B, xmid, scal)",
                    list(A = 0, B = 2, xmid = 1, scal = 1), subset = "Run == 1"),
  dnase_gompertz = list("DNase", "density ~ SSgompertz(log(conc), Asym, b2, b3)",
                        list(Asym = 4, b2 = 2, b3 = 0.7)),
  orange = list("Orange", "circumference ~ SSlogis(age, Asym, xmid, scal)",
                list(Asym = 190, xmid = 700, scal = 350)),
  loblolly = list("Loblolly", "height ~ SSasymp(age, Asym, R0, lrc)",
                  list(Asym = 100, R0 = -8, lrc = -3)),
  loblolly_origin = list("Loblolly", "height ~ SSasympOrig(age, Asym, lrc)",
                         list(Asym = 300, lrc = -4.7), subset = "Seed == 329"),
  indometh = list("Indometh", "conc ~ SSbiexp(time, A1, lrc1, A2, lrc2)",
                  list(A1 = 2.8, lrc1 = 0.9, A2 = 0.6, lrc2 = -1)),
  bod = list("BOD", "demand ~ A*(1 - exp(-exp(lrc)*Time))", list(A = 20, lrc = -1)),
  co2 = list("CO2", "uptake ~ SSasympOff(conc, Asym, lrc, c0)",
             list(Asym = 33, lrc = -4.6, c0 = 50)),
  theoph = list("Theoph", "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)",
                list(lKe = -2.5, lKa = 0.4, lCl = -3.2)),
  chick = list("ChickWeight", "weight ~ SSweibull(Time, Asym, Drop, lrc, pwr)",
               list(Asym = 160, Drop = 115, lrc = -5.5, pwr = 2.5), subset = "Chick == 6 & Time > 0")
)
fit_of <- function(case) {
  call <- list(as.formula(case[[2]]), get(case[[1]]), start = case[[3]], control = tight)
  for (name in c("weights", "subset")) if (!is.null(case[[name]])) call[[name]] <- str2lang(case[[name]])
  do.call(nls, call)
}
fits <- lapply(cases, fit_of)
described <- Map(function(case, fit) {
  table <- coef(summary(fit))
  list(data = case[[1]], formula = case[[2]], start = case[[3]],
       options = c(setNames(list(), character()), case[intersect(names(case), c("weights", "subset"))]),
       coef = I(table[, 1]), stderr = I(table[, 2]), p_value = I(table[, 4]), sigma = sigma(fit),
       loglik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit))
}, cases, fits)
pairs <- list(c("trees_cone", "trees"), c("michaelis", "michaelis_shift"), c("dnase", "dnase_four"))
tests <- lapply(pairs, function(pair) {
  table <- anova(fits[[pair[1]]], fits[[pair[2]]])
  list(fits = pair, F = table$`F value`[2], p_value = table$`Pr(>F)`[2])
})
writeLines(jsonlite::toJSON(list(fits = described, anova = tests), digits = 12, auto_unbox = TRUE), "nonlinear.json")
