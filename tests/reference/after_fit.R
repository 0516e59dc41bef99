# R's answers to the questions that follow a fit. Run it in this folder: Rscript after_fit.R
suppressMessages({library(emmeans); library(lmtest); library(sandwich); library(car)})
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)
cars32 <- transform(mtcars, w = 1/wt, cyl = factor(cyl), gear = factor(gear))
chicks <- transform(as.data.frame(ChickWeight), w = 1/(Time + 1), Chick = as.character(Chick))
cases <- list(
  plain = list("mpg ~ wt + hp + cyl", cars32, FALSE, "carb"),
  weighted = list("mpg ~ wt*cyl + log(hp) + am", cars32, TRUE, "carb"),
  origin = list("mpg ~ 0 + cyl + gear + poly(qsec, 2)", cars32, FALSE, "carb"),
  long = list("log(weight) ~ Time*Diet", chicks, FALSE, "Chick"),
  long_weighted = list("weight ~ Time + Diet", chicks, TRUE, "Chick")
)
fit_of <- function(formula, data, weighted) {
  arguments <- list(as.formula(formula), data = data)
  do.call("lm", if (weighted) c(arguments, weights = quote(w)) else arguments)
}
first <- function(x) unname(head(as.matrix(x), 12))
numbers <- function(test) c(unname(test$statistic), test$p.value)
dropped <- function(table) list(terms = I(rownames(table)[-1]), values = unname(as.matrix(table)[-1, , drop = FALSE]))

members <- lapply(cases, function(case) {
  fit <- fit_of(case[[1]], case[[2]], case[[3]])
  worst <- outlierTest(fit, cutoff = Inf, n.max = 1)
  kinds <- c("HC0", "HC1", if (!case[[3]]) c("HC2", "HC3"))
  list(
    influence = first(cbind(hatvalues(fit), rstandard(fit), rstudent(fit), cooks.distance(fit), dffits(fit))),
    dfbetas = first(dfbetas(fit)),
    se_fit = first(predict(fit, se.fit = TRUE)$se.fit),
    drop1 = dropped(drop1(fit, test = "F")),
    tests = if (!case[[3]]) rbind(numbers(bptest(fit)), numbers(dwtest(fit, iterations = 100))),
    shapiro = numbers(shapiro.test(weighted.residuals(fit))),
    outlier = unname(c(worst$rstudent, min(1, worst$p*nobs(fit)))),
    clustered = sapply(kinds, function(kind) {
      unname(sqrt(diag(vcovCL(fit, case[[2]][[case[[4]]]], kind))))
    }, simplify = FALSE)
  )
})

cells <- function(grid, adjust = NULL) {
  table <- if (is.null(adjust)) summary(grid) else summary(pairs(grid, adjust = adjust), infer = TRUE)
  names <- c("emmean", "estimate", "SE", "lower.CL", "upper.CL", "p.value")
  unname(as.matrix(table[intersect(names, names(table))]))
}
weighted <- fit_of(cases$weighted[[1]], cars32, TRUE)
breaks <- lm(breaks ~ wool*tension, warpbreaks[-(1:5), ])
grids <- list(
  covariates = emmeans(weighted, "cyl"),
  at = emmeans(weighted, "cyl", at = list(wt = c(2, 4), hp = 100)),
  by = emmeans(breaks, "tension", by = "wool"),
  cells = emmeans(breaks, c("wool", "tension")),
  aliased = emmeans(lm(yield ~ block + N*P*K, npk), "N", nesting = NULL),
  numbered = emmeans(lm(mpg ~ factor(carb) + wt, mtcars), "carb"),
  sandwich = emmeans(breaks, "tension", vcov. = vcovHC(breaks))
)
adjustments <- c("bonferroni", "holm", "sidak", "scheffe", "fdr", "none")

stepped <- function(formula, data, weighted = FALSE, bic = FALSE, ...) {
  fit <- step(fit_of(formula, data, weighted), trace = 0, k = if (bic) log(nrow(data)) else 2, ...)
  as.list(coef(fit))
}
steps <- list(
  all = stepped("mpg ~ cyl + disp + hp + drat + wt + qsec + vs + am + gear", cars32, direction = "both"),
  weighted = stepped("mpg ~ (wt + hp + cyl + am)^2", cars32, TRUE, direction = "both"),
  forward = stepped("mpg ~ 1", cars32, scope = ~ (qsec + wt + hp + cyl + am)^2, direction = "forward"),
  bic = stepped("mpg ~ disp + drat", cars32, bic = TRUE, scope = ~ . + wt*hp + gear*cyl, direction = "both"),
  lower = stepped("mpg ~ disp + drat + wt", cars32, scope = list(lower = ~ drat, upper = ~ .^2 + log(hp))),
  aliased = stepped("yield ~ block + N*P*K", npk, direction = "backward"),
  origin = stepped("mpg ~ 0 + cyl + wt + drat + offset(qsec)", cars32, direction = "both"),
  quine = stepped("log(Days + 2.5) ~ Lrn + Age + Sex + Eth", MASS::quine, scope = ~ Eth*Sex*Age*Lrn)
)

families <- lapply(c(poisson = "poisson", quasipoisson = "quasipoisson"), function(family) {
  fit <- glm(breaks ~ wool*tension, family, warpbreaks[-(1:5), ], control = list(epsilon = 1e-14))
  fit <- update(fit, start = coef(fit))  # R's weights are those of the step before the last
  grid <- emmeans(fit, "tension", df = if (family == "poisson") Inf else df.residual(fit))
  list(
    link = unname(as.matrix(as.data.frame(grid)[c(2, 3, 5, 6)])),
    response = unname(as.matrix(as.data.frame(summary(grid, type = "response"))[c(2, 3, 5, 6)])),
    influence = first(cbind(hatvalues(fit), rstandard(fit), rstudent(fit), cooks.distance(fit), dffits(fit))),
    dfbetas = first(dfbetas(fit)),
    drop1 = unlist(drop1(fit)[2, 1:2], use.names = FALSE)
  )
})
logistic <- step(glm(am ~ hp + drat + disp + carb, binomial, mtcars), direction = "both", trace = 0)

writeLines(jsonlite::toJSON(list(
  members = members,
  means = lapply(grids, cells),
  pairs = lapply(grids, cells, "tukey"),
  adjusted = sapply(adjustments, function(adjust) cells(grids$cells, adjust), simplify = FALSE),
  steps = steps,
  families = families,
  logistic = names(coef(logistic)),
  add1 = dropped(add1(lm(mpg ~ wt + cyl, cars32, weights = w), ~ .^2 + hp + gear, test = "F"))
), digits = I(11), auto_unbox = TRUE, na = "null", null = "null"), "after_fit.json")
