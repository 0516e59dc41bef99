# What drc fits to simulated proportions and counts.
# Rscript tests/reference/drc.R > tests/reference/drc.json
suppressMessages(library(drc))
set.seed(2)
dose <- rep(c(0.25, 0.5, 1, 2, 4, 8, 16, 32), 2)
n <- rep(40, 16)
proportions <- function(name, fct, arguments, mean) {
  d <- data.frame(dose, n, y = rbinom(16, n, mean))
  fit <- drm(y / n ~ dose, weights = n, data = d, fct = fct, type = "binomial")
  describe(fit, name, paste("cbind(y, n - y) ~", arguments), "binomial", d)
}
counts <- function(name, fct, arguments, mean) {
  d <- data.frame(dose, y = rpois(16, mean))
  describe(drm(y ~ dose, data = d, fct = fct, type = "Poisson"), name, paste("y ~", arguments), "poisson", d)
}
describe <- function(fit, name, formula, family, d) {
  mean <- fitted(fit)
  logs <- if (family == "poisson") dpois(d$y, mean, TRUE) else dbinom(d$y, d$n, mean, TRUE)
  coef <- setNames(as.list(coef(fit)), substr(names(coef(fit)), 1, 1))
  list(name = name, formula = formula, family = family, data = as.list(d), coef = coef, loglik = sum(logs))
}
fall <- 1 / (1 + (dose / 3)^1.5)
cases <- list(
  proportions("LL.2", LL.2(), "LL.2(dose, b, e)", 1 - fall),
  proportions("LL.3", LL.3(), "LL.3(dose, b, d, e)", 0.8 * fall),
  proportions("LL.4", LL.4(), "LL.4(dose, b, c, d, e)", 0.15 + 0.7 * fall),
  proportions("W1.2", W1.2(), "W1.4(dose, b, 0, 1, e)", exp(-(dose / 6)^0.9)),
  proportions("LN.2", LN.2(), "pnorm(b*log(dose/e))", 1 - fall),
  counts("LL.3 counts", LL.3(), "LL.3(dose, b, d, e)", 30 * fall),
  counts("LL.4 counts", LL.4(), "LL.4(dose, b, c, d, e)", 4 + 30 * fall)
)
cat(jsonlite::toJSON(cases, auto_unbox = TRUE, digits = I(12)), "\n")
