# What glm, car and sandwich give for every family and link.
# Rscript tests/reference/families.R > tests/reference/families.json
library(MASS)
set.seed(1)
n <- 60
d <- data.frame(x = round(runif(n), 3), g = rep(c("a", "b", "c"), n / 3), n = sample(5:30, n, TRUE))
d$yes <- rbinom(n, d$n, 0.2 + 0.3 * d$x + 0.1 * (d$g == "b"))
d$event <- rbinom(n, 1, 0.3 + 0.3 * d$x)
d$count <- rnbinom(n, mu = 4 + 6 * d$x + 2 * (d$g == "c"), size = 8)
d$amount <- signif(rgamma(n, 5, 5 / (2 + 3 * d$x)), 4)
tight <- glm.control(epsilon = 1e-300, maxit = 60) # R's default leaves about five digits

describe <- function(formula, family, link, weights = NULL) {
  d$w <- if (is.null(weights)) 1 else d[[weights]]
  made <- get(sub("gamma", "Gamma", family))(link = link)
  start <- c(made$linkfun(if (grepl("binomial", family)) 0.4 else 5), 0, 0, 0)
  call <- bquote(glm(.(as.formula(formula)), made, d, weights = w, start = start, control = tight))
  fit <- suppressWarnings(eval(call))
  band <- predict(fit, d[1:2, ], se.fit = TRUE, type = "response")
  refit <- function(change) suppressWarnings(update(fit, change, start = NULL, mustart = fitted(fit) * 0 + made$linkinv(start[1])))
  list(
    formula = formula, family = family, link = link, weights = weights,
    coef = unname(coef(fit)), stderr = unname(sqrt(diag(vcov(fit)))),
    p_value = unname(coef(summary(fit))[, 4]), deviance = deviance(fit),
    null_deviance = fit$null.deviance, dispersion = summary(fit)$dispersion, aic = AIC(fit),
    deviance_residuals = unname(residuals(fit)[1:3]),
    pearson_residuals = unname(residuals(fit, "pearson")[1:3]),
    hat = unname(hatvalues(fit)[1:3]), std_resid = unname(rstandard(fit)[1:3]),
    cooksd = unname(cooks.distance(fit)[1:3]),
    hc3 = unname(sqrt(diag(sandwich::vcovHC(fit)))),
    predicted = unname(c(band$fit, band$se.fit)),
    without = c(deviance(refit(. ~ . - x)), deviance(refit(. ~ . - g)))
  )
}

fits <- list()
add <- function(...) fits[[length(fits) + 1]] <<- describe(...)
for (link in c("logit", "probit", "cloglog", "cauchit", "log", "identity")) {
  add("cbind(yes, n - yes) ~ x + g", "binomial", link)
  add("event ~ x + g", "binomial", link)
  add("yes/n ~ x + g", "quasibinomial", link, "n")
}
for (link in c("log", "identity", "sqrt")) {
  add("count ~ x + g", "poisson", link)
  add("count ~ x + g", "quasipoisson", link, "n")
}
for (link in c("inverse", "log", "identity")) {
  add("amount ~ x + g", "gamma", link)
  add("amount ~ x + g", "gamma", link, "n")
}
add("yes/n ~ x + g", "binomial", "logit", "n")
add("count ~ x + g", "poisson", "log", "n")
add("yes ~ x + g + offset(log(n))", "poisson", "log")

counts <- glm(count ~ x * g, poisson, d, control = glm.control(1e-14))
quasi <- update(counts, family = quasipoisson)
summed <- update(counts, contrasts = list(g = "contr.sum"))
tables <- list(
  type1 = anova(counts, test = "Chisq")[-1, "Pr(>Chi)"],
  type2 = car::Anova(counts)[, 3],
  type3 = car::Anova(summed, type = 3)[, 3],
  quasi = anova(quasi, test = "F")[-1, "Pr(>F)"],
  quasi_lr = anova(update(quasi, . ~ x), quasi, test = "Chisq")[2, "Pr(>Chi)"],
  confint = unname(suppressMessages(confint(counts))),
  vif = unname(car::vif(update(counts, . ~ x + g))[, 1]),
  no_intercept = glm(yes ~ 0 + x + offset(log(n)), poisson, d)$null.deviance
)
result <- list(data = as.list(d), fits = fits, tables = tables)
cat(jsonlite::toJSON(result, auto_unbox = TRUE, digits = I(12), null = "null", na = "null"), "\n")
