"""A fit of each kind that can be saved, and the results by which to compare two copies of it.

`python -m tests.storage.kinds FOLDER` saves those that are not yet there, with their results.
"""

import json
import sys
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy

import formulamodels as fm

ORAL = "gut' = -ka*gut; A' = ka*gut - CL/V*A; gut(0) = Dose; A(0) = 0; conc ~ A/V"
FOL = "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
MENTEN = "rate ~ Vm*conc/(K + conc)"
FUNCTIONS = {"saturation": lambda x, k: x / (k + x)}


class Kind(NamedTuple):
    function: object
    formula: object
    table: str
    options: dict = {}  # noqa: RUF012
    dress: object = lambda fit: fit

    def data(self):
        data = fm.datasets.load(self.table)
        if self.table == "Puromycin":
            data["error"] = 5 + data["rate"] ** 0.5 / 7
            later = pd.to_timedelta((data["state"] == "treated") * 1, "D")
            data = data.assign(
                time=pd.Timestamp("2020-01-01", tz="Europe/Paris") + later, span=later
            )
            data["day"] = pd.Categorical(data["time"].dt.date)
            data["month"] = pd.Categorical(
                (pd.Timestamp("2020-01-01") + 41 * later).dt.to_period("M")
            )
            data["price"] = pd.Categorical([Decimal("1.50")] * len(data))
            data["band"] = pd.cut(data["conc"], [0, 0.1, 2])
        return data

    def fit(self):
        return self.dress(self.function(self.formula, self.data(), **self.options))

    @property
    def functions(self):
        return FUNCTIONS if self.options.get("functions") is FUNCTIONS else None


_rate, _conc, _top, _half, _time = sympy.symbols("rate conc Vm K time")
_amount = sympy.Function("A")
KINDS = {
    "lm": Kind(fm.lm, "log(mpg) ~ wt*factor(am) + I(hp/mean(hp)) + offset(qsec/100)", "mtcars"),
    "lm_bases": Kind(
        fm.lm,
        "mpg ~ bs(wt, df = 4) + poly(hp, 2) + ns(qsec, 2) + C(cyl, Sum) + cut(drat, c(2, 3.5, 5))",
        "mtcars",
    ),
    "lm_tensor": Kind(fm.lm, "Ozone ~ te(cr(Wind, df=3), cr(Temp, df=3))", "airquality"),
    "lm_aliased": Kind(fm.lm, "dist^0.5 ~ speed + I(2*speed)", "cars", {"weights": "1/speed"}),
    "lm_contrasts": Kind(
        fm.lm, "weight ~ group", "PlantGrowth", {"contrasts": {"group": [[1, 0], [0, 1], [-1, -1]]}}
    ),
    "lm_clustered": Kind(
        fm.lm, "weight ~ Time", "ChickWeight", {}, lambda f: f.with_vcov("HC1", cluster="Chick")
    ),
    "lm_patsy": Kind(fm.lm, "rate ~ band + month", "Puromycin", {"contrasts": {"band": "diff"}}),
    "lm_robust": Kind(fm.lm, "stack.loss ~ .", "stackloss", {"loss": "bisquare"}),
    "gls_power": Kind(fm.gls, "dist ~ speed", "cars", {"weights": fm.var_power()}),
    "gls_exp": Kind(fm.gls, "dist ~ speed", "cars", {"weights": fm.var_exp("speed")}),
    "gls_ident": Kind(fm.gls, "weight ~ group", "PlantGrowth", {"weights": fm.var_ident("group")}),
    "gls_model": Kind(fm.gls, "dist ~ speed", "cars", {"weights": fm.var_model("~ speed")}),
    "gls_replicates": Kind(
        fm.gls, "len ~ dose", "ToothGrowth", {"weights": fm.var_replicates("dose")}
    ),
    "gls_ar1": Kind(fm.gls, "level ~ year", "LakeHuron", {"correlation": fm.cor_ar1("year")}),
    "gls_matrix": Kind(
        fm.gls, "demand ~ Time", "BOD", {"cov": 0.5 ** abs(np.subtract.outer(*[range(6)] * 2))}
    ),
    "glm": Kind(
        fm.glm, "cbind(Menarche, Total - Menarche) ~ Age", "menarche", {"family": "binomial"}
    ),
    "glm_quasi": Kind(fm.glm, "count ~ spray", "InsectSprays", {"family": "quasipoisson"}),
    "ridge": Kind(fm.ridge, "mpg ~ .", "mtcars"),
    "ridge_wide": Kind(fm.ridge, "mpg ~ .^2", "mtcars", {"lam": 3.0}),
    "lasso": Kind(fm.lasso, "mpg ~ wt + hp + qsec", "mtcars"),
    "bridge": Kind(fm.bridge, "mpg ~ wt + hp + qsec", "mtcars", {"gamma": 1.5, "lam": 0.1}),
    "nls": Kind(fm.nls, MENTEN, "Puromycin"),
    "nls_frozen": Kind(
        fm.nls,
        "rate ~ b + Vm[state]*(conc/max(conc))^h/(K + (conc/max(conc))^h)",
        "Puromycin",
        {"fixed": {"b": 1}, "bounds": {"h": (0.9, 3)}},
    ),
    "nls_sd": Kind(fm.nls, MENTEN, "Puromycin", {"sd": "error"}),
    "nls_const_power": Kind(
        fm.nls, FOL, "Theoph", {"weights": fm.var_const_power(power=1), "subset": "Time > 0"}
    ),
    "nls_family": Kind(fm.nls, MENTEN, "Puromycin", {"family": "gamma"}),
    "nls_robust": Kind(fm.nls, MENTEN, "Puromycin", {"loss": fm.huber(1.2)}),
    "nls_submodels": Kind(fm.nls, MENTEN, "Puromycin", {"submodels": {"Vm": "~ state"}}),
    "nls_integral": Kind(fm.nls, "demand ~ a*integral(exp(-k*u), u, 0, Time)", "BOD"),
    "nls_responses": Kind(fm.nls, "u = exp(k*wt); mpg ~ a/u; hp ~ b*u", "mtcars"),
    "nls_complex": Kind(fm.nls, "mpg + 1i*qsec ~ a/(1 + 1i*k*wt) + 1i*b", "mtcars"),
    "nls_python": Kind(
        fm.nls, "rate ~ Vm*saturation(conc, K)", "Puromycin", {"functions": FUNCTIONS}
    ),
    "nls_sympy": Kind(fm.nls, sympy.Eq(_rate, _top * _conc / (_half + _conc)), "Puromycin"),
    "nls_errors_in_x": Kind(
        fm.nls, MENTEN, "Puromycin", {"sd": "error", "sd_x": {"conc": "conc/20"}}
    ),
    "ode": Kind(fm.nls, ORAL, "Theoph", {"time": "Time", "experiment": "Subject"}),
    "ode_sympy": Kind(
        fm.nls,
        [
            sympy.Eq(_amount(_time).diff(_time), -_rate * _amount(_time)),
            sympy.Eq(_amount(0), _top),
            sympy.Eq(_conc, _amount(_time)),
        ],
        "Indometh",
        {"time": "time"},
    ),
    "groups": Kind(fm.nls_by, MENTEN, "Puromycin", {"by": "state"}),
    "groups_weighted": Kind(
        fm.nls_by, MENTEN, "Puromycin", {"by": "state", "weights": fm.var_power(power=0.5)}
    ),
    "groups_by_time": Kind(
        fm.nls_by, MENTEN, "Puromycin", {"by": ["time", "span", "day", "price"]}
    ),
    "lme": Kind(fm.lme, "Reaction ~ Days + (Days | Subject)", "sleepstudy"),
    "nlme": Kind(fm.nlme, FOL, "Theoph", {"random": "lKa + lCl | Subject"}),
}


def results(fit, data):
    """What a fit can say with no rows, as lists of numbers; None where it refuses."""
    new = data.dropna().iloc[[1, 4]]
    first = fit.tidy()["term"].iloc[-1]
    members = {
        "coef": lambda: fit.coef,
        "tidy": fit.tidy,
        "glance": fit.glance,
        "predict": lambda: fit.predict(new),
        "median": lambda: fit.predict(new, back_transform="median"),
        "confidence": lambda: fit.predict(new, interval="confidence"),
        "prediction": lambda: fit.predict(new, interval="prediction", level=0.9),
        "confint": lambda: fit.confint(),
        "derive": lambda: fit.derive(f"2*`{first}`"),
        "test": lambda: pd.Series([fit.test(f"`{first}` = 1").p_value]),
        "inverse": lambda: fit.inverse_predict(150 if "rate" in data else 12),
        "dose": lambda: fit.effective_dose(50),
        "means": lambda: fit.means("group"),
        "random": lambda: fit.random.effects,
        "path": lambda: fit.path.head(3) if "cv" in str(fit.summary()).lower() else None,
    }
    return {name: _numbers(member) for name, member in members.items()}


def _numbers(member):
    try:
        values = pd.DataFrame(member()).select_dtypes("number", "timedelta").to_numpy()
    except (fm.Error, AttributeError):
        return None
    return np.concatenate([values.real.ravel(), values.imag[values.imag != 0]]).tolist()


if __name__ == "__main__":
    for name, kind in KINDS.items():
        if not (path := Path(sys.argv[1], f"{name}.json")).exists():
            (fit := kind.fit()).save(path)
            path.with_suffix(".results").write_text(json.dumps(results(fit, kind.data())) + "\n")
