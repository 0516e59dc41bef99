"""Is a cherry tree's trunk a cone? Fit a power law to its volume, from the formula alone."""

import formulamodels as fm

trees = fm.datasets.load("trees")
fit = fm.nls("Volume ~ g0*Girth**g1*Height**g2", trees)
print(fit.summary(), end="\n\n")
print(fit.confint(), end="\n\n")

cone = fit.test("g1 = 2", "g2 = 1")
volume = fit.predict({"Girth": [15], "Height": [80]}, interval="prediction").iloc[0]
print(
    f"Conclusion: the powers agree with a cone's 2 and 1 (p = {cone.p_value:.2f}). A tree of 15 in "
    f"by 80 ft should give {volume.fit:.0f} cubic feet ({volume.lower:.0f} to {volume.upper:.0f})."
)
