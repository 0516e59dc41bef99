# R's intervals and fits by group. Run it in this folder: Rscript inference.R
library(MASS)
tight <- nls.control(tol = 1e-7, nDcentral = TRUE)
treated <- subset(Puromycin, state == "treated")
fits <- list(
  michaelis = nls(rate ~ Vm*conc/(K + conc), treated, list(Vm = 200, K = 0.05), tight),
  dnase = nls(density ~ Asym/(1 + exp((xmid - log(conc))/scal)), subset(DNase, Run == 1),
              list(Asym = 3, xmid = 0, scal = 1), tight),
  wtloss = nls(Weight ~ b0 + b1*2^(-Days/th), wtloss, list(b0 = 90, b1 = 95, th = 120), tight)
)
by_state <- nls(rate ~ Vm[state]*conc/(K[state] + conc), Puromycin,
                list(Vm = c(200, 160), K = c(0.05, 0.05)), tight)
common_k <- nls(rate ~ ifelse(state == "treated", V1, V2)*conc/(K + conc), Puromycin,
                list(V1 = 200, V2 = 160, K = 0.05), tight)
profiled <- function(fit) suppressMessages(confint(profile(fit, delta.t = 0.2)))
each <- nlme::nlsList(uptake ~ SSasympOff(conc, Asym, lrc, c0) | Plant, as.data.frame(CO2))
each <- lapply(split(CO2, CO2$Plant), function(rows) coef(summary(nls(
  uptake ~ Asym*(1 - exp(-exp(lrc)*(conc - c0))), rows, coef(each[[as.character(rows$Plant[1])]]), tight))))
writeLines(jsonlite::toJSON(list(
  profiles = lapply(fits, profiled),
  delta = unlist(car::deltaMethod(fits$wtloss, "-th*log((90 - b0)/b1)/log(2)")[1:2]),
  by_state = coef(summary(by_state))[, 1:2], common_k = coef(summary(common_k))[, 1:2],
  common_k_profile = profiled(common_k), same_k = anova(common_k, by_state)$`F value`[2],
  plants = lapply(each, function(table) table[, 1:2])
), digits = 10, auto_unbox = TRUE), "inference.json")
