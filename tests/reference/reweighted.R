# Simulated tables, and what nlme::gnls and robustbase::nlrob fit to them from the true values.
# Rscript tests/reference/reweighted.R [TABLES] > tests/reference/reweighted.json
library(nlme)
library(robustbase)
tables <- as.integer(c(commandArgs(TRUE), 12)[1])
times <- c(0.08, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36, 48)
doses <- rep(10^seq(-2, 2, length.out = 8), 2)
curves <- list(
  bolus = list(y ~ A * exp(-a * x) + B * exp(-b * x), c(A = 100, a = 1, B = 2, b = 0.08), times),
  oral = list(y ~ A * (exp(-ke * x) - exp(-ka * x)), c(A = 12, ke = 0.12, ka = 1.5), times[-1]),
  dose = list(y ~ lo + (hi - lo) / (1 + (x / e)^h), c(lo = 2, hi = 100, e = 0.7, h = 1.2), doses),
  decay = list(y ~ c + A * exp(-k * x), c(c = 2, A = 10, k = 0.5), seq(0, 10, length.out = 40)),
  peak = list(y ~ c + A * exp(-(x - m)^2 / w), c(c = 1, A = 10, m = 4, w = 2), seq(0, 10, 0.25))
)

proportional <- function(mean) mean * exp(rnorm(length(mean), 0, 0.15))
outlying <- function(together) {
  function(mean) {
    n <- length(mean)
    rows <- if (together) sample(n - 3, 1) + 0:3 else sample(n, n %/% 8)
    mean + rnorm(n, 0, 0.03 * max(mean)) + 3 * max(mean) * (seq_len(n) %in% rows)
  }
}
by_gnls <- function(weights) function(f, d, start) gnls(f, d, start = start, weights = weights)
by_nlrob <- function(psi) function(f, d, start) nlrob(f, d, as.list(start), psi = psi, maxit = 200)

simulate <- function(curve, errors, noise, fit) {
  model <- curves[[curve]]
  x <- model[[3]]
  mean <- eval(model[[1]][[3]], c(list(x = x), as.list(model[[2]])))
  set.seed(1)
  draws <- lapply(seq_len(tables), function(i) {
    y <- signif(noise(mean), 4)
    result <- try(suppressWarnings(fit(model[[1]], data.frame(x, y), model[[2]])), silent = TRUE)
    failed <- inherits(result, "try-error") || is.null(result) ||
      !(is.null(result$status) || result$status == "converged")
    list(y = y, coef = if (failed) numeric() else signif(unname(coef(result)), 6))
  })
  list(
    curve = curve, errors = errors, formula = deparse1(model[[1]]), truth = as.list(model[[2]]),
    x = x, draws = draws
  )
}

cases <- list()
invisible(capture.output({
  for (curve in c("bolus", "oral", "dose")) {
    cases <- c(cases, list(
      simulate(curve, "proportional", proportional, by_gnls(varPower(fixed = 1))),
      simulate(curve, "power", proportional, by_gnls(varPower()))
    ))
  }
  huber <- by_nlrob(.Mwgt.psi1("huber", 1.345))
  bisquare <- by_nlrob(.Mwgt.psi1("bisquare", 4.685))
  for (curve in c("dose", "decay", "peak")) {
    cases <- c(cases, list(
      simulate(curve, "huber", outlying(curve == "decay"), huber),
      simulate(curve, "bisquare", outlying(curve != "dose"), bisquare)
    ))
  }
}))
cat(jsonlite::toJSON(cases, auto_unbox = TRUE, digits = 10), "\n")
