# Writes linear.json. Run from this folder: Rscript linear.R
suppressMessages({library(splines); library(car); library(sandwich); library(MASS)})
options(contrasts = c("contr.treatment", "contr.treatment"))
numbers <- function(x) I(unname(as.numeric(x)))
run <- function(case) {
  call <- list(as.formula(case$formula), quote(d))
  for (key in c("weights", "subset")) if (!is.null(case[[key]])) call[[key]] <- str2lang(case[[key]])
  if (!is.null(case$contrasts)) call$contrasts <- lapply(case$contrasts, \(x) paste0("contr.", x))
  d <<- as.data.frame(get(case$data))
  do.call("lm", call)
}
on <- function(data, ..., options = list()) {
  lapply(c(...), \(formula) c(list(data = data, formula = formula), options))
}

cases <- c(
  on("mtcars", "mpg ~ wt", "mpg ~ 1", "mpg ~ wt - 1", "mpg ~ 0 + wt + hp", "mpg ~ -1 + wt + 1",
     "mpg ~ .", "mpg ~ . - cyl - disp", "log(mpg) ~ . + log(wt)", "mpg ~ wt*hp", "mpg ~ wt:hp + hp",
     "mpg ~ wt*hp*qsec", "mpg ~ (wt + hp + qsec + drat)^2", "mpg ~ (wt + hp + qsec + am)^3 - wt:hp",
     "mpg ~ (wt + hp)*(qsec + drat)", "mpg ~ (wt + hp):(qsec + drat)", "mpg ~ wt*(hp + wt)",
     "mpg ~ factor(cyl)", "mpg ~ factor(cyl)*wt", "mpg ~ wt*factor(cyl)", "mpg ~ factor(cyl)/wt",
     "mpg ~ 0 + factor(cyl) + factor(am)", "mpg ~ 0 + wt + wt:factor(cyl)", "mpg ~ wt:factor(cyl)",
     "mpg ~ factor(cyl)*factor(gear)", "mpg ~ as.factor(gear) + wt", "mpg ~ wt + I(wt^2)",
     "mpg ~ I(wt*hp/1000) + I(1/disp)", "mpg ~ wt + I(2*wt) + hp", "mpg ~ I(wt > 3)*hp",
     "mpg ~ (wt > 3) + hp", "mpg ~ I(am == 1 & hp > 100) + wt", "mpg ~ ifelse(am == 1, wt, 0)",
     "mpg ~ I(cyl %in% c(4, 6))", "mpg ~ pmax(wt - 3, 0) + wt", "1/mpg ~ wt + sqrt(hp)",
     "mpg ~ log(wt, 2) + exp(-qsec/10)", "mpg ~ sin(2*pi*wt/5)", "mpg ~ wt + offset(hp/100)",
     "mpg ~ offset(wt) + offset(-log(hp)) + qsec", "mpg ~ scale(wt)*scale(hp)",
     "mpg ~ scale(wt, scale = FALSE)", "mpg ~ scale(wt, center = FALSE)",
     "mpg ~ scale(wt, center = 3, scale = 2)",
     "mpg ~ poly(wt, 1)", "mpg ~ poly(wt, 3)", "mpg ~ poly(wt, 2, raw = TRUE)",
     "mpg ~ poly(wt, hp, degree = 2)", "mpg ~ poly(wt, hp, qsec, degree = 2, raw = T)",
     "mpg ~ polym(wt, qsec, degree = 3)", "mpg ~ poly(log(hp), 2)*factor(am)",
     "mpg ~ poly(wt, 2):poly(hp, 2)", "mpg ~ bs(wt)", "mpg ~ bs(wt, df = 5)",
     "mpg ~ bs(wt, knots = c(2.5, 3.5), degree = 1)", "mpg ~ 0 + bs(hp, 5, intercept = TRUE)",
     "mpg ~ ns(wt, 3)", "mpg ~ ns(wt, 1)", "mpg ~ ns(hp, knots = 150) + wt",
     "mpg ~ ns(wt, df = 3, Boundary.knots = c(2, 5))", "mpg ~ ns(wt, 2)*factor(am)",
     "mpg ~ bs(wt, df = 4, Boundary.knots = c(2, 5))", "mpg ~ factor(cyl, levels = c(8, 4, 6))",
     'mpg ~ relevel(factor(cyl), ref = "6")', "mpg ~ C(factor(cyl), sum) + wt"),
  on("mtcars", "mpg ~ wt + factor(am)", "mpg ~ 0 + wt", options = list(weights = "1/hp")),
  on("mtcars", "mpg ~ wt + factor(cyl)", options = list(subset = "cyl > 4 & wt < 5")),
  on("mtcars", "mpg ~ wt + hp", options = list(weights = "carb - 1")),
  on("warpbreaks", "breaks ~ wool*tension", "breaks ~ wool:tension", "breaks ~ 0 + wool:tension",
     "breaks ~ wool/tension", "breaks ~ tension %in% wool + wool", "breaks ~ 0 + wool*tension",
     "breaks ~ tension:wool + tension", 'breaks ~ relevel(tension, "H")', "breaks ~ .^2",
     "breaks ~ relevel(tension, ref = 2)", 'breaks ~ I(tension == "L") + wool'),
  on("warpbreaks", "breaks ~ wool*tension", options = list(contrasts = list(tension = "sum"))),
  on("warpbreaks", "breaks ~ wool*tension",
     options = list(contrasts = list(wool = "sum", tension = "helmert"))),
  on("npk", "yield ~ block + N*P*K", "yield ~ (N + P)/K", "yield ~ N/P/K", "yield ~ N:P + P:K"),
  on("npk", "yield ~ block + N", options = list(contrasts = list(block = "poly"))),
  on("quine", "log(Days + 2.5) ~ Eth*Sex*Age*Lrn", "sqrt(Days) ~ Sex/(Age + Eth*Lrn)"),
  on("iris", "Sepal.Length ~ .", "Sepal.Length ~ Species*.", "Sepal.Length/Sepal.Width ~ ."),
  on("airquality", "Ozone ~ Solar.R + Wind*Temp", "log(Ozone) ~ factor(Month) + Wind"),
  on("ChickWeight", "weight ~ Time*Diet"),
  on("CO2", "uptake ~ Type*Treatment*log(conc)", "uptake ~ Plant + Type + log(conc)"),
  on("longley", "Employed ~ ."), on("swiss", "Fertility ~ ."), on("stackloss", "stack.loss ~ ."),
  on("trees", "log(Volume) ~ log(Girth) + log(Height)")
)
fits <- lapply(cases, function(case) {
  fit <- run(case)
  s <- summary(fit)
  used <- match(rownames(model.frame(fit)), rownames(d))
  rows <- used[c(2, 9, length(used))]
  # R codes these rows anew, unless it is given those that hold every level.
  predicted <- suppressWarnings(predict(fit, d[used, ], interval = "confidence"))
  c(case, list(
    names = I(names(coef(fit))), coef = numbers(coef(fit)), stderr = numbers(sqrt(diag(vcov(fit)))),
    rows = rows - 1, predicted = numbers(predicted[match(rows, used), ]),
    statistics = numbers(c(s$sigma, fit$df.residual, AIC(fit), BIC(fit))),
    r2 = numbers(c(s$r.squared, s$adj.r.squared, s$fstatistic[1]))
  ))
})

table_of <- function(a) {
  a <- a[rownames(a) != "(Intercept)", ]
  list(terms = I(rownames(a)), df = numbers(a$Df), sum_sq = numbers(a$`Sum Sq`),
       F = numbers(a$`F value`), p_value = numbers(a$`Pr(>F)`))
}
unbalanced <- c(
  on("mtcars", "mpg ~ factor(cyl)*factor(am) + wt", "mpg ~ factor(cyl)*wt + poly(hp, 2)"),
  on("mtcars", "mpg ~ factor(cyl)*factor(am)", options = list(weights = "1/wt")),
  on("quine", "Days ~ Eth*Sex*Age", "Days ~ Eth + Age*Lrn"), on("npk", "yield ~ block + N*P*K")
)
anovas <- lapply(unbalanced, function(case) {
  fit <- run(case)
  tables <- list(table_of(anova(fit)), table_of(suppressMessages(Anova(fit, type = 2))))
  if (!anyNA(coef(fit))) {
    before <- options(contrasts = c("contr.sum", "contr.sum"))
    tables[[3]] <- table_of(Anova(run(case), type = 3))
    options(before)
  }
  c(case, list(tables = tables))
})

fit <- lm(mpg ~ wt + hp + factor(cyl), mtcars, weights = 1/disp)
plain <- lm(mpg ~ wt + log(hp) + factor(cyl), mtcars)
crossed <- lm(mpg ~ factor(am)*wt, mtcars)
both <- c("wt = -3", "factor(cyl)6 = factor(cyl)8")
equations <- function(...) unlist(linearHypothesis(fit, both, ...)[2, c("F", "Pr(>F)")])
delta <- function(text) unlist(deltaMethod(fit, text, parameterNames = paste0("b", 0:4))[1:2])
added <- function(fit, extra) tail(coef(summary(update(fit, paste(". ~ . +", extra)))), 1)[3:4]
line <- lm(dist ~ speed, cars, weights = 1/speed)
members <- lapply(list(
  hat = hatvalues(fit), std_resid = rstandard(fit), cooksd = cooks.distance(fit),
  confint = confint(fit, level = 0.9), vif = vif(fit)[, 1],
  prediction = predict(fit, mtcars[1:3, ], interval = "prediction", weights = ~ 1/disp),
  HC0 = vcovHC(fit, "HC0"), HC1 = vcovHC(fit, "HC1"), HC2 = vcovHC(fit, "HC2"),
  HC3 = vcovHC(fit, "HC3"), test = equations(), robust_test = equations(vcov. = vcovHC(fit)),
  robust_overall = linearHypothesis(fit, names(coef(fit))[-1], vcov. = vcovHC(fit))$F[2],
  robust_anova = suppressMessages(Anova(crossed, white.adjust = "hc3"))$F,
  ratio = delta("b1/b2"), curved = delta("exp(b1/10)*sqrt(b0) + pnorm(b3)^2"),
  curvature = rbind(added(plain, "I(wt^2)"), added(plain, "I(log(hp)^2)")),
  cubic = added(lm(mpg ~ poly(hp, 2), mtcars, weights = wt), "I(hp^3)"),
  lack_of_fit = unlist(anova(line, update(line, . ~ factor(speed)))[2, c("F", "Pr(>F)")]),
  nested = as.matrix(anova(lm(mpg ~ 1, mtcars), lm(mpg ~ wt, mtcars), plain)),
  beyond = sapply(c("ns(wt, 4)", "bs(wt, 5)", "poly(wt, 4)"), function(term) {
    suppressWarnings(predict(lm(paste("mpg ~", term), mtcars), data.frame(wt = c(0.5, 3, 7))))
  })
), numbers)

# With the exact gradient, and run to the end, so that R's own digits are good.
curve <- deriv(~ Vm*conc/(K + conc), c("Vm", "K"), function(conc, Vm, K) NULL)
treated <- subset(Puromycin, state == "treated")
enzyme <- nls(rate ~ curve(conc, Vm, K), treated, list(Vm = 200, K = 0.1), list(tol = 1e-8))
slopes <- attr(with(as.list(coef(enzyme)), curve(treated$conc, Vm, K)), "gradient")
left <- as.numeric(resid(enzyme))
tangent <- lm(left ~ 0 + slopes)
nonlinear <- lapply(list(
  derive = unlist(deltaMethod(enzyme, "Vm/K")[1:2]), HC0 = sandwich(enzyme),
  hat = hatvalues(tangent), cooksd = cooks.distance(tangent),
  curvature = added(tangent, "poly(treated$conc, 2)[, 2]"),
  lack_of_fit = anova(tangent, lm(left ~ factor(treated$conc)))$F[2]
), numbers)

values <- list(fits = fits, anovas = anovas, members = members, nonlinear = nonlinear)
writeLines(jsonlite::toJSON(values, digits = I(13), auto_unbox = TRUE, na = "null"), "linear.json")
