"""Predict employment from six economic series that mostly say the same thing."""

import pandas as pd

import formulamodels as fm

economy = fm.datasets.load("longley")
plain = fm.lm("Employed ~ .", economy)
ridge = fm.ridge("Employed ~ .", economy)
lasso = fm.lasso("Employed ~ .", economy)
table = {"vif": plain.vif(), "lm": plain.coef, "ridge": ridge.coef, "lasso": lasso.coef}
print(pd.DataFrame(table, index=plain.coef.index).round(3), end="\n\n")
print(
    "Conclusion: ridge lowers the leave-one-out mean squared error from "
    f"{plain.cv_error('loo'):.3f} to {ridge.cv.error.min():.3f}. The lasso keeps "
    f"{', '.join(lasso.selected)}."
)
