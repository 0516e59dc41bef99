"""How much do a mare's follicles vary over her cycle? Each day's count resembles the last."""

import formulamodels as fm

mares = fm.datasets.load("Ovary")
formula = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time)"
independent = fm.lm(formula, mares)
correlated = fm.gls(formula, mares, correlation=fm.cor_ar1(by="Mare"))
print(correlated.summary(), end="\n\n")

amplitude = "sqrt(sin(2*pi*Time)^2 + cos(2*pi*Time)^2)"
naive, honest = (fit.derive(amplitude).iloc[0] for fit in (independent, correlated))
print(
    f"Conclusion: successive days correlate at {correlated.correlation.coef['phi']:.2f}. The "
    f"amplitude lies between {honest.lower:.1f} and {honest.upper:.1f} follicles, where "
    f"independent errors would claim {naive.lower:.1f} to {naive.upper:.1f}."
)
