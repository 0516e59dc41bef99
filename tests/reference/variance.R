# Writes variance.json. Run from this folder: Rscript variance.R
suppressMessages({library(nlme); library(MASS); library(car)})
numbers <- function(x) I(unname(as.numeric(x)))
load <- function(name) read.csv(file.path("../../formulamodels/datasets", paste0(name, ".csv")))
tight <- glsControl(maxIter = 500, msMaxIter = 500, tolerance = 1e-10, msTol = 1e-14)

# Each case is named as in tests/models/test_variance.py.
cars <- load("cars"); trees <- load("trees"); huron <- load("LakeHuron"); ovary <- load("Ovary")
chicks <- load("ChickWeight"); teeth <- load("ToothGrowth"); air <- load("airquality")
air$day <- seq_len(nrow(air)); air <- air[!is.na(air$Ozone), ]
waves <- follicles ~ sin(2*pi*Time) + cos(2*pi*Time)
calls <- list(
  plain = list(dist ~ speed, cars),
  power = list(dist ~ speed, cars, weights = varPower(form = ~speed)),
  power_fitted = list(mpg ~ wt + hp, load("mtcars"), weights = varPower()),
  power_held = list(Volume ~ Girth, trees, weights = varPower(fixed = 0.5)),
  exp = list(dist ~ speed, cars, weights = varExp(form = ~speed)),
  exp_fitted = list(Volume ~ Girth + Height, trees, weights = varExp()),
  const_power = list(weight ~ Time, chicks, weights = varConstPower(1, 1, form = ~Time)),
  ident = list(len ~ log(dose) + supp, teeth, weights = varIdent(form = ~1 | supp)),
  ident_many = list(weight ~ Time, chicks, weights = varIdent(form = ~1 | Diet)),
  ar1 = list(level ~ year, huron, correlation = corAR1()),
  ar1_groups = list(waves, ovary, correlation = corAR1(form = ~1 | Mare)),
  ar1_gaps = list(log(Ozone) ~ Temp, air, correlation = corAR1(0.2, form = ~day)),
  ar1_continuous = list(waves, ovary, correlation = corCAR1(form = ~Time | Mare)),
  ar1_power = list(waves, ovary, correlation = corAR1(form = ~1 | Mare), weights = varPower()),
  ar1_weights = list(level ~ year, transform(huron, v = year - 1800), correlation = corAR1(),
                     weights = varFixed(~v))
)
fitted_by <- function(call, method) do.call(gls, c(call, list(method = method, control = tight)))
describe <- function(fit) {
  own <- function(part) if (!is.null(part)) coef(part, unconstrained = FALSE)
  parts <- fit$modelStruct
  lapply(list(coef = coef(fit), stderr = sqrt(diag(vcov(fit))), sigma = fit$sigma,
              criteria = c(logLik(fit), AIC(fit), BIC(fit)), F = anova(fit)$`F-value`[-1],
              variance = own(parts$varStruct), phi = own(parts$corStruct)), numbers)
}
fits <- lapply(calls, \(call) lapply(c(REML = "REML", ML = "ML"), \(m) describe(fitted_by(call, m))))
ratio <- lapply(c(REML = "REML", ML = "ML"), \(m) {
  table <- anova(gls(dist ~ speed, cars, method = m),
                 gls(dist ~ speed, cars, weights = varPower(form = ~speed), method = m))
  numbers(c(table$L.Ratio[2], table$`p-value`[2]))
})

robust <- function(formula, data) lapply(c(huber = "M", bisquare = "MM"), \(method) {
  set.seed(2) # the random subsets of seed 1 miss the smallest scale of stackloss
  fit <- rlm(formula, data, method = method, acc = 1e-12, maxit = 1000)
  lapply(list(coef = coef(fit), stderr = coef(summary(fit))[, 2], sigma = fit$s), numbers)
})
weighted <- rlm(dist ~ speed, cars, weights = 1/speed, acc = 1e-12, maxit = 1000)
tuned <- rlm(stack.loss ~ ., load("stackloss"), k = 0.8, acc = 1e-12, maxit = 1000)
rlms <- list(stackloss = robust(stack.loss ~ ., load("stackloss")), cars = robust(dist ~ speed, cars),
             warpbreaks = robust(breaks ~ wool + tension, warpbreaks),
             weighted = numbers(coef(summary(weighted))[, 1:2]),
             k = numbers(c(coef(summary(tuned))[, 1:2], tuned$s)))

power <- function(formula, data) {
  grid <- boxcox(lm(formula, data, y = TRUE), lambda = seq(-2, 2, 2e-5), plotit = FALSE)
  inside <- grid$x[grid$y > max(grid$y) - qchisq(0.95, 1)/2]
  numbers(c(powerTransform(lm(formula, data))$lambda, grid$x[which.max(grid$y)], range(inside)))
}
powers <- list(trees = power(Volume ~ log(Height) + log(Girth), trees), cars = power(dist ~ speed, cars),
               warpbreaks = power(breaks ~ wool*tension, load("warpbreaks")),
               airquality = power(Ozone ~ 1, air))

values <- list(gls = fits, ratio = ratio, rlm = rlms, boxcox = powers)
writeLines(jsonlite::toJSON(values, digits = I(10), auto_unbox = TRUE), "variance.json")
