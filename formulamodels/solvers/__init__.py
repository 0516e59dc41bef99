"""Arrays in, arrays out. Nothing here knows a formula, a name or a data frame."""
