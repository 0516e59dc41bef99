"""Stopping distances vary more at higher speeds. Allow for that in a prediction."""

import pandas as pd

import formulamodels as fm

cars = fm.datasets.load("cars")
formula = "dist ~ 0 + speed + I(speed^2)"  # reaction, then braking
fits = {
    "constant SD": fm.lm(formula, cars),
    "weights 1/speed": fm.wls(formula, cars, "1/speed"),
    "SD a power of speed": fm.lm(formula, cars, weights=fm.var_power("speed")),
}
speeds = pd.DataFrame({"speed": [5, 25]}, index=["5 mph", "25 mph"])
intervals = {name: fit.predict(speeds, interval="prediction") for name, fit in fits.items()}
print(pd.concat(intervals).round(1), end="\n\n")

plain, _, modelled = (ends.upper - ends.lower for ends in intervals.values())
power = fits["SD a power of speed"].variance.coef["power"]
print(
    f"Conclusion: the SD grows as speed^{power:.2f}. The prediction interval is "
    f"{modelled['5 mph']:.0f} ft wide at 5 mph and {modelled['25 mph']:.0f} ft at 25, where a "
    f"constant SD claims {plain['5 mph']:.0f} and {plain['25 mph']:.0f}."
)
