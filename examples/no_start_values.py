"""How fast is theophylline cleared? Fit a model of three parameters, and guess none of them."""

import formulamodels as fm

subject = fm.datasets.load("Theoph").query("Subject == '1'")
formula = "conc ~ Dose*ka/(V*(ka - ke))*(exp(-ke*Time) - exp(-ka*Time))"
fit = fm.nls(formula, subject)
print(fit.summary(), end="\n\n")

# Absorption and elimination can change places without changing the curve, and the summary says
# so. A rough value for one parameter is enough to choose.
fit = fit.update(start={"ka": 2})
half_life, peak = fit.derive("log(2)/ke", "log(ka/ke)/(ka - ke)").itertuples()
print(
    f"Conclusion: the concentration peaks after {peak.estimate:.1f} hours, and then halves every "
    f"{half_life.estimate:.0f} hours ({half_life.lower:.0f} to {half_life.upper:.0f})."
)
