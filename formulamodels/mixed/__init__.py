"""Mixed-effects models with one grouping factor: `lme` and `nlme`."""
