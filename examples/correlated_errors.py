"""Is Lake Huron falling? Each year resembles the last, which weakens the evidence."""

import formulamodels as fm

lake = fm.datasets.load("LakeHuron")
independent = fm.lm("level ~ year", lake)
correlated = fm.gls("level ~ year", lake, correlation=fm.cor_ar1("year"))
print(correlated.summary(), end="\n\n")

naive, honest = (100 * fit.confint().loc["year"] for fit in (independent, correlated))
print(
    f"Conclusion: successive years correlate at {correlated.correlation.coef['phi']:.2f}. The "
    f"trend lies between {honest.lower:.1f} and {honest.upper:.1f} ft a century, where "
    f"independent errors would claim {naive.lower:.1f} to {naive.upper:.1f}."
)
