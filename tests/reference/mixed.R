# Writes mixed.json. Run from this folder: Rscript mixed.R
#
# The tables that fm.datasets lacks are copied into the file. They come from the R packages nlme
# (Pinheiro, Bates and R Core; GPL >= 2) and lme4 (Bates, Maechler, Bolker and Walker; GPL >= 2),
# whose help pages name the original studies.
suppressMessages({library(nlme); library(lme4); library(pbkrtest)})
numbers <- function(x) I(unname(as.numeric(x)))
plain <- function(d, columns) {
  d <- na.omit(as.data.frame(d)[columns])
  data.frame(lapply(d, \(x) if (is.factor(x)) as.character(x) else x))
}
copied <- list(
  Cefamandole = plain(Cefamandole, c("Subject", "Time", "conc")),
  Dialyzer = plain(Dialyzer, c("Subject", "QB", "pressure", "rate")),
  Muscle = plain(Muscle, c("Strip", "conc", "length")),
  PBG = plain(PBG, c("Rabbit", "Treatment", "dose", "deltaBP")),
  Relaxin = plain(Relaxin, c("Run", "conc", "cAMP")),
  Nitrendipene = plain(Nitrendipene, c("Tissue", "NIF", "activity")),
  BodyWeight = plain(transform(BodyWeight, Diet = paste("diet", Diet)), c("Rat", "Diet", "Time", "weight")),
  Oxboys = plain(Oxboys, c("Subject", "age", "height")),
  Rail = plain(Rail, c("Rail", "travel")),
  IGF = plain(IGF, c("Lot", "age", "conc")),
  Machines = plain(Machines, c("Worker", "Machine", "score")),
  Dyestuff2 = plain(Dyestuff2, c("Batch", "Yield"))
)
load <- function(name) {
  if (name %in% names(copied)) return(copied[[name]])
  read.csv(file.path("../../formulamodels/datasets", paste0(name, ".csv")), stringsAsFactors = TRUE)
}
own <- function(part) if (!is.null(part)) coef(part, unconstrained = FALSE)
describe <- function(fit) {
  psi <- pdMatrix(fit$modelStruct$reStruct)[[1]] * fit$sigma^2
  lapply(list(coef = fixef(fit), stderr = sqrt(diag(vcov(fit))), sd = sqrt(diag(psi)),
              printed_stderr = summary(fit)$tTable[, 2], corr = cov2cor(psi), sigma = fit$sigma,
              loglik = logLik(fit), aic = AIC(fit), bic = BIC(fit), fitted = head(fitted(fit), 12),
              variance = own(fit$modelStruct$varStruct), phi = own(fit$modelStruct$corStruct)),
         numbers)
}

# Nonlinear models. The tolerance of the penalised step is the tightest at which nlme finishes.
nonlinear <- function(table, formula, random, start, ..., fixed = NULL, rows = "TRUE") {
  d <- load(table); d <- d[eval(str2lang(rows), d), ]
  parts <- strsplit(random, " \\|+ ")[[1]]
  effects <- as.formula(paste(parts[1], "~ 1"))
  effects <- if (grepl("||", random, fixed = TRUE)) pdDiag(effects) else pdLogChol(effects)
  if (is.null(fixed)) fixed <- as.formula(paste(paste(names(start), collapse = "+"), "~ 1"))
  for (step in 10^(-7:-1)) {
    control <- nlmeControl(maxIter = 300, pnlsMaxIter = 100, msMaxIter = 500, tolerance = 1e-8,
                           pnlsTol = step, minScale = 1e-10, apVar = FALSE, msWarnNoConv = FALSE)
    call <- list(as.formula(formula), d, fixed, setNames(list(effects), parts[2]), start = start,
                 control = control, ...)
    fit <- try(suppressWarnings(do.call(nlme, call)), silent = TRUE)
    if (!inherits(fit, "try-error")) break
  }
  message(table, ", ", random, ": ", if (inherits(fit, "try-error")) fit else step)
  if (inherits(fit, "try-error")) return(NULL)
  c(list(table = table, formula = formula, random = random, rows = rows, tolerance = step,
         names = I(names(fixef(fit)))), describe(fit))
}
oral <- "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"; oral0 <- c(lKe = -2.45, lKa = 0.47, lCl = -3.2)
tree <- "circumference ~ SSlogis(age, Asym, xmid, scal)"; tree0 <- c(Asym = 192, xmid = 728, scal = 350)
pine <- "height ~ SSasymp(age, Asym, R0, lrc)"; pine0 <- c(Asym = 103, R0 = -8.5, lrc = -3.3)
two <- "conc ~ SSbiexp(time, A1, lrc1, A2, lrc2)"; two0 <- c(A1 = 2.8, lrc1 = 0.8, A2 = 0.46, lrc2 = -1.3)
gas <- "uptake ~ SSasympOff(conc, Asym, lrc, c0)"; gas0 <- c(Asym = 32, lrc = -4.6, c0 = 46)
bean <- "weight ~ SSlogis(Time, Asym, xmid, scal)"; bean0 <- c(Asym = 19, xmid = 55, scal = 8.4)
wave <- "follicles ~ A + B*sin(2*pi*w*Time) + C*cos(2*pi*w*Time)"; wave0 <- c(A = 12, B = -3.3, C = -0.9, w = 1)
nlmes <- list(
  theoph = nonlinear("Theoph", oral, "lKa + lCl || Subject", oral0),
  theoph_correlated = nonlinear("Theoph", oral, "lKa + lCl | Subject", oral0),
  theoph_zero = nonlinear("Theoph", oral, "lKe + lKa + lCl || Subject", oral0),
  theoph_reml = nonlinear("Theoph", oral, "lKa + lCl || Subject", oral0, method = "REML"),
  theoph_const_power = nonlinear("Theoph", oral, "lKa + lCl || Subject", oral0, rows = "Time > 0",
                                 weights = varConstPower(0.5, fixed = list(power = 1))),
  theoph_free_power = nonlinear("Theoph", oral, "lKa + lCl || Subject", oral0, weights = varConstPower(0.7, 0.3)),
  theoph_rough_power = nonlinear("Theoph", oral, "lKa + lCl || Subject", oral0, weights = varConstPower(power = 0.1)),
  theoph_log = nonlinear("Theoph", "log(conc) ~ log(Dose*exp(lKe + lKa - lCl)*(exp(-exp(lKe)*Time) - exp(-exp(lKa)*Time))/(exp(lKa) - exp(lKe)))",
                         "lKa + lCl || Subject", oral0, rows = "Time > 0"),
  orange = nonlinear("Orange", tree, "Asym | Tree", tree0),
  orange_two = nonlinear("Orange", tree, "Asym + xmid | Tree", tree0),
  loblolly = nonlinear("Loblolly", pine, "Asym | Seed", pine0),
  loblolly_two = nonlinear("Loblolly", pine, "Asym + lrc || Seed", pine0),
  indometh = nonlinear("Indometh", two, "A1 + lrc1 + A2 || Subject", two0),
  indometh_power = nonlinear("Indometh", two, "A1 + A2 || Subject", two0, weights = varPower(0.5)),
  co2 = nonlinear("CO2", gas, "Asym + lrc | Plant", gas0),
  co2_one = nonlinear("CO2", gas, "Asym | Plant", gas0),
  co2_submodel = nonlinear("CO2", gas, "Asym | Plant", c(32, 0, 0, 0, -4.6, 46),
                           fixed = list(Asym ~ Type*Treatment, lrc + c0 ~ 1)),
  co2_cells = nonlinear("CO2", gas, "Asym | Plant", c(32, 32, -4.6, 46),
                        fixed = list(Asym ~ 0 + Type, lrc + c0 ~ 1)),
  dnase = nonlinear("DNase", "density ~ SSfpl(log(conc), A, B, xmid, scal)", "A + B + xmid || Run",
                    c(A = 0.03, B = 2.4, xmid = 1.4, scal = 1)),
  chicks = nonlinear("ChickWeight", "weight ~ SSlogis(Time, Asym, xmid, scal)", "Asym + xmid | Chick",
                     c(Asym = 300, xmid = 15, scal = 7.5)),
  soybean = nonlinear("Soybean", bean, "Asym + xmid || Plot", bean0),
  soybean_three = nonlinear("Soybean", bean, "Asym + xmid + scal | Plot", bean0),
  soybean_power = nonlinear("Soybean", bean, "Asym | Plot", bean0, weights = varPower(0.8)),
  ovary = nonlinear("Ovary", wave, "A + B + w || Mare", wave0),
  ovary_ar1 = nonlinear("Ovary", wave, "A + B || Mare", wave0, correlation = corAR1(0.3)),
  cefamandole = nonlinear("Cefamandole", "conc ~ SSbiexp(Time, A1, lrc1, A2, lrc2)", "A1 + A2 || Subject",
                          c(A1 = 280, lrc1 = -2.5, A2 = 60, lrc2 = -4.3), weights = varPower(fixed = 1)),
  dialyzer = nonlinear("Dialyzer", "rate ~ SSasympOff(pressure, Asym, lrc, c0)", "Asym + lrc | Subject",
                       c(Asym = 53, lrc = 0.5, c0 = 0.22)),
  muscle = nonlinear("Muscle", "length ~ a + b*exp(-conc/t)", "a | Strip", c(a = 28, b = -35, t = 1.2)),
  pbg = nonlinear("PBG", "deltaBP ~ SSfpl(log(dose), A, B, xmid, scal)", "B + xmid || Rabbit",
                  c(A = 1.6, B = 28, xmid = 3.4, scal = 0.3), rows = "Treatment == 'Placebo'"),
  relaxin = nonlinear("Relaxin", "cAMP ~ SSlogis(log(conc), Asym, xmid, scal)", "Asym | Run",
                      c(Asym = 100, xmid = -0.5, scal = 0.7)),
  nitrendipene = nonlinear("Nitrendipene", "log(activity) ~ log(low + (high - low)/(1 + NIF/exp(lK)))",
                           "high + lK || Tissue", c(low = 1500, high = 6000, lK = -19))
)

# Linear models by lmer, with Kenward and Roger's standard errors and degrees of freedom.
tight <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12), check.conv.singular = "ignore")
linear <- function(table, formula, weights = NULL) {
  d <- load(table); d$w <- if (is.null(weights)) 1 else eval(str2lang(weights), d)
  fits <- lapply(c(REML = TRUE, ML = FALSE),
                 \(r) lmer(as.formula(formula), d, REML = r, control = tight, weights = w))
  values <- lapply(fits, \(fit) {
    psi <- as.matrix(Matrix::bdiag(VarCorr(fit)))
    lapply(list(coef = fixef(fit), stderr = sqrt(diag(vcov(fit))), sd = sqrt(diag(psi)),
                corr = suppressWarnings(cov2cor(psi)), sigma = sigma(fit), loglik = logLik(fit), aic = AIC(fit),
                effects = head(as.matrix(ranef(fit)[[1]]), 1), fitted = head(fitted(fit), 12)), numbers)
  })
  if (is.null(weights)) {
    adjusted <- vcovAdj(fits$REML); unit <- diag(nrow(adjusted))
    values$adjusted <- list(stderr = numbers(sqrt(diag(as.matrix(adjusted)))),
                            df = numbers(apply(unit, 1, Lb_ddf, vcov(fits$REML), adjusted)))
  }
  c(list(table = table, formula = formula, weights = weights), values)
}
lmers <- list(
  sleep = linear("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  sleep_independent = linear("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
  sleep_slope = linear("sleepstudy", "Reaction ~ Days + (0 + Days | Subject)"),
  sleep_weights = linear("sleepstudy", "Reaction ~ Days + (Days | Subject)", "1/(1 + Days)"),
  teeth = linear("Orthodont", "distance ~ age*Sex + (age | Subject)"),
  rats = linear("BodyWeight", "weight ~ Time*Diet + (Time | Rat)"),
  boys = linear("Oxboys", "height ~ age + I(age^2) + (age + I(age^2) | Subject)"),
  rail = linear("Rail", "travel ~ 1 + (1 | Rail)"),
  machines = linear("Machines", "score ~ Machine + (0 + Machine | Worker)"),
  chicks = linear("ChickWeight", "log(weight) ~ Time + factor(Diet) + (Time | Chick)"),
  mares = linear("Ovary", "follicles ~ sin(2*pi*Time) + cos(2*pi*Time) + (sin(2*pi*Time) | Mare)"),
  zero_variance = linear("Dyestuff2", "Yield ~ 1 + (1 | Batch)"),
  unit_correlation = linear("IGF", "conc ~ age + (age | Lot)")
)

# Linear models with variance functions and correlations, by lme.
control <- lmeControl(maxIter = 500, msMaxIter = 500, tolerance = 1e-10, msTol = 1e-14, niterEM = 100)
waves <- follicles ~ sin(2*pi*Time) + cos(2*pi*Time)
by_lme <- function(...) describe(lme(..., control = control))
lmes <- list(
  ident = by_lme(distance ~ age*Sex, load("Orthodont"), ~ age | Subject, weights = varIdent(form = ~ 1 | Sex)),
  power = by_lme(weight ~ Time*Diet, load("BodyWeight"), ~ Time | Rat, weights = varPower()),
  exp = by_lme(Reaction ~ Days, load("sleepstudy"), ~ Days | Subject, weights = varExp(form = ~ Days)),
  ar1 = by_lme(waves, load("Ovary"), ~ 1 | Mare, correlation = corAR1()),
  car1 = by_lme(weight ~ Time*Diet, load("BodyWeight"), ~ Time | Rat, correlation = corCAR1(form = ~ I(Time/2))),
  ar1_exp = by_lme(waves, load("Ovary"), ~ 1 | Mare, correlation = corAR1(), weights = varExp(form = ~ Time))
)

sleep <- lmer(Reaction ~ Days + (Days | Subject), load("sleepstudy"), REML = FALSE, control = tight)
profile <- confint(sleep, parm = "theta_", quiet = TRUE)[c(1, 3, 2, 4), ]
chicks <- lmer(log(weight) ~ Time + factor(Diet) + (Time | Chick), load("ChickWeight"), control = tight)
diet <- KRmodcomp(chicks, cbind(0, 0, diag(3)))$stats
jsonlite::write_json(
  list(tables = lapply(copied, as.list), nlme = nlmes, lmer = lmers, lme = lmes,
       sleep_profile = unname(profile), diet_test = diet[c("Fstat", "ndf", "ddf", "p.value")]),
  "mixed.json", digits = I(10), auto_unbox = TRUE, null = "null", na = "null"
)
