"""Fit a standard curve to each of eleven ELISA runs, and read an unknown sample off one."""

import formulamodels as fm

assay = fm.datasets.load("DNase")
runs = fm.nls_by("density ~ low + (high - low)/(1 + (ec50/conc)^slope)", assay, by="Run")
print(runs.coef.round(3), end="\n\n")

sample = runs["1"].inverse_predict(0.9, "conc", replicates=2).iloc[0]
ec50 = runs.coef["ec50"]
print(
    f"Conclusion: the EC50 varies from {ec50.min():.1f} to {ec50.max():.1f} ng/ml between runs. "
    "In run 1, a mean density of 0.9 from two wells means "
    f"{sample.estimate:.2f} ng/ml ({sample.lower:.2f} to {sample.upper:.2f})."
)
