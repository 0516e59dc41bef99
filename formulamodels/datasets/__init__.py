"""Small example tables, from R's packages `datasets`, `MASS`, `nlme` and `lme4`.

They keep R's names, columns and order of levels. R's help page for each (`?trees`) credits the
people who collected it. `Orthodont`, `Ovary` and `Soybean` are from nlme (Pinheiro, Bates and R
Core; GPL-2 or later); `sleepstudy` is from lme4 (Bates, Maechler, Bolker and Walker; GPL-2 or
later); `menarche`, `muscle`, `quine` and `wtloss` are from MASS (Venables and Ripley; GPL-2 or
GPL-3); the others are from `datasets` (R Core; GPL-2 or GPL-3).
"""

from __future__ import annotations

import json
from importlib import resources

import pandas as pd

from formulamodels.errors import DataError, listing, suggestion

__all__ = ["load", "names"]


def _levels() -> dict[str, dict[str, list[str]]]:
    return dict(json.loads((resources.files(__name__) / "levels.json").read_text()))


def names() -> list[str]:
    """List the example tables.

    Examples
    --------
    >>> "trees" in fm.datasets.names()
    True
    """
    return sorted(_levels(), key=str.casefold)


def load(name: str) -> pd.DataFrame:
    """Load an example table.

    Parameters
    ----------
    name
        Its name in R, such as `"trees"` or `"Puromycin"`, in any letter case.

    Examples
    --------
    >>> fm.datasets.load("trees").head(2)
       Girth  Height  Volume
    0    8.3      70    10.3
    1    8.6      65    10.3
    """
    for known, factors in _levels().items():
        if known.casefold() == name.casefold():
            dtypes = {column: pd.CategoricalDtype(levels) for column, levels in factors.items()}
            with (resources.files(__name__) / f"{known}.csv").open() as file:
                return pd.read_csv(file, dtype=dtypes)
    raise DataError(
        f"There is no example table `{name}`.{suggestion(name, names())} "
        f"The tables are {listing(names(), most=100)}."
    )
