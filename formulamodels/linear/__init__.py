"""Linear least squares: `lm`, `gls`, and transformations that lead to them."""
