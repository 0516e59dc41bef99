"""Say what we call the members that statsmodels' users will try first."""

from __future__ import annotations

from typing import TYPE_CHECKING

_OURS = {
    "params": "`coef`",
    "bse": "`stderr`",
    "tvalues": '`tidy()["statistic"]`',
    "pvalues": '`tidy()["p_value"]`',
    "conf_int": "`confint()`",
    "cov_params": "`vcov`",
    "rsquared": "`r2`",
    "rsquared_adj": "`adj_r2`",
    "fittedvalues": "`fitted`",
    "resid": "`residuals`",
    "llf": "`loglik`",
    "ssr": "`rss`",
    "get_prediction": '`predict(new, interval="confidence", se=True)`',
    "get_influence": "`influence()`",
    "get_robustcov_results": "`with_vcov()`",
}


class ForeignNames:
    """A base class whose AttributeError gives our name for a member of statsmodels."""

    if not TYPE_CHECKING:  # a type checker would take it to allow any name

        def __getattr__(self, name):
            kind = type(self).__name__
            if name == "fit":
                raise AttributeError(
                    f"This {kind} is fitted already, so leave out `.fit()`. The estimates are in "
                    "`coef`. To fit again with other options, use `update`."
                )
            if name in _OURS:
                raise AttributeError(f"{kind} has no `{name}`. Here it is {_OURS[name]}.")
            return object.__getattribute__(self, name)  # raises the usual error
