# Parameters that are linear formulas, by nlme::gnls.
# Rscript tests/reference/submodels.R > tests/reference/submodels.json
library(nlme)

case <- function(name, data, formula, params, submodels, start) {
  rows <- as.data.frame(get(data))
  fit <- gnls(as.formula(formula), rows, params, start = start)
  # Tighten the tolerance for as long as gnls's numerical derivatives allow.
  for (tolerance in 10^-(4:7)) {
    control <- gnlsControl(nlsTol = tolerance, nlsMaxIter = 100)
    fit <- tryCatch(gnls(as.formula(formula), rows, params, start = coef(fit), control = control),
                    error = function(e) fit)
  }
  list(name = name, data = data, formula = formula, submodels = submodels,
       names = names(coef(fit)), coef = unname(coef(fit)),
       stderr = unname(sqrt(diag(vcov(fit)))), loglik = as.numeric(logLik(fit)))
}

cases <- list(
  case("an interaction", "CO2", "uptake ~ Asym*(1 - exp(-exp(lrc)*(conc - c0)))",
       list(Asym ~ Type * Treatment, lrc ~ 1, c0 ~ 1), list(Asym = "~ Type*Treatment"),
       c(42, -10, -5, -9, -4.5, 50)),
  case("two submodels", "Puromycin", "rate ~ Vm*conc/(K + conc)",
       list(Vm ~ state, K ~ state), list(Vm = "~ state", K = "~ state"), c(210, -50, 0.06, -0.01)),
  case("a covariate", "trees", "Volume ~ a*Girth^b",
       list(a ~ log(Height), b ~ 1), list(a = "~ log(Height)"), c(-0.5, 0.15, 2))
)
cat(jsonlite::toJSON(cases, digits = NA, auto_unbox = TRUE))
