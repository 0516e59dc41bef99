"""Predict fuel economy from ten measures of a car that mostly say the same thing."""

import pandas as pd

import formulamodels as fm

cars = fm.datasets.load("mtcars")
plain = fm.lm("mpg ~ .", cars)
ridge = fm.ridge("mpg ~ .", cars)
lasso = fm.lasso("mpg ~ .", cars)
table = {"vif": plain.vif(), "lm": plain.coef, "ridge": ridge.coef, "lasso": lasso.coef}
print(pd.DataFrame(table, index=plain.coef.index).round(3), end="\n\n")

rows = plain.augment()
left_out = ((rows[".resid"] / (1 - rows[".hat"])) ** 2).mean()
print(
    f"Conclusion: ridge lowers the leave-one-out mean squared error from {left_out:.1f} to "
    f"{ridge.cv.error.min():.1f}. The lasso keeps only {', '.join(lasso.selected)}."
)
