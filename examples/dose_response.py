"""Test whether puromycin changes an enzyme's top rate, or its ED50: the dose for half of that.

Given a file's name, this saves the plot there, as for docs/images/quickstart.png.
"""

import sys

import formulamodels as fm

enzyme = fm.datasets.load("Puromycin")
separate = fm.nls("rate ~ Vm[state]*conc/(K[state] + conc)", enzyme)
same_ed50 = fm.nls("rate ~ Vm[state]*conc/(K + conc)", enzyme)
print(separate.summary(), end="\n\n")
comparison = fm.anova(same_ed50, separate)
print(comparison.to_string(), end="\n\n")

gain = same_ed50.derive("100*(Vm[treated]/Vm[untreated] - 1)").iloc[0]
ed50 = same_ed50.confint().loc["K"]
print(
    f"Conclusion: treatment raises the top rate by {gain.estimate:.0f}% ({gain.lower:.0f} to "
    f"{gain.upper:.0f}). One ED50 serves both groups (p = {comparison.p_value.iloc[-1]:.2f}): "
    f"{same_ed50.coef['K']:.3f} ppm ({ed50.lower:.3f} to {ed50.upper:.3f})."
)

for path in sys.argv[1:]:
    figure = separate.plot().figure
    figure.set_size_inches(6, 3.6)
    figure.savefig(path, dpi=100)
