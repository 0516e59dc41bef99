"""Find the scale on which a tree's volume is linear in the logarithms of girth and height."""

import formulamodels as fm

trees = fm.datasets.load("trees")
power = fm.boxcox("Volume ~ log(Girth) + log(Height)", trees)
print(power, end="\n\n")

plain = fm.lm("Volume ~ log(Girth) + log(Height)", trees)
logged = plain.update("log(Volume) ~ .")
curve = fm.nls("Volume ~ g0*Girth^g1*Height^g2", trees)
print(fm.compare(plain, logged, curve).to_string(), end="\n\n")

tree = {"Girth": [15], "Height": [80]}
volume = logged.predict(tree, "prediction", back_transform="mean").iloc[0]
print(
    f"Conclusion: the best power is {power.lam:.2f}, close to the logarithm's 0. On that scale a "
    f"tree of 15 in by 80 ft gives {volume.fit:.0f} cubic feet ({volume.lower:.0f} to "
    f"{volume.upper:.0f})."
)
