"""The built-in names that are shorthand: they are written out, just as users' own functions are."""

from __future__ import annotations

_SHORTHAND = {
    "I(x)": "x",
    "as.numeric(x)": "x + 0",
    "log(x, base)": "log(x)/log(base)",
    "min(a, b)": "pmin(a, b)",
    "max(a, b)": "pmax(a, b)",
    "power(x, p)": "x^p",
    "square(x)": "x^2",
    "exp2(x)": "2^x",
    "round(x)": "rint(x)",
    "trunc(x)": "sign(x)*floor(abs(x))",
    "mod(x, y)": "x %% y",
    "cbrt(x)": "sign(x)*abs(x)^(1/3)",
    "hypot(x, y)": "sqrt(x^2 + y^2)",
    "clip(x, low, high)": "pmin(pmax(x, low), high)",
    "clip(x, low)": "pmax(x, low)",
    "clip(x, high)": "pmin(x, high)",
    "heaviside(x, at_zero = 0.5)": "(x > 0) + at_zero*(x == 0)",
    "scale(x)": "(x - mean(x))/sd(x)",
    "cot(x)": "1/tan(x)",
    "sec(x)": "1/cos(x)",
    "csc(x)": "1/sin(x)",
    "coth(x)": "1/tanh(x)",
    "sech(x)": "1/cosh(x)",
    "csch(x)": "1/sinh(x)",
    "radians(x)": "x*(pi/180)",
    "degrees(x)": "x*(180/pi)",
    "factorial(x)": "gamma(x + 1)",
    "complex(real, imaginary)": "real + 1i*imaginary",
    "besselJ(x, nu)": "jv(nu, x)",
    "besselY(x, nu)": "yv(nu, x)",
    "besselI(x, nu, expon.scaled = FALSE)": "ifelse(expon.scaled, ive(nu, x), iv(nu, x))",
    "besselK(x, nu, expon.scaled = FALSE)": "ifelse(expon.scaled, kve(nu, x), kv(nu, x))",
    **{f"{kind}{order}e(x)": f"{kind}ve({order}, x)" for kind in "ik" for order in "01"},
    "qlogis(p, location = 0, scale = 1)": "log(p/(1 - p))*scale + location",
    "qnorm(p, mean = 0, sd = 1, lower.tail = TRUE)": (
        "ifelse(lower.tail, qnorm(p), -qnorm(p))*sd + mean"
    ),
}

# R's distributions: the name and parameters, the density at x, and the chances below and above q.
_DISTRIBUTIONS = [
    (
        "norm(mean = 0, sd = 1)",
        "dnorm((x - mean)/sd)/sd",
        "pnorm((q - mean)/sd)",
        "pnorm(-(q - mean)/sd)",
    ),
    (
        "logis(location = 0, scale = 1)",
        "1/(4*scale*cosh((x - location)/scale/2)^2)",
        "plogis((q - location)/scale)",
        "plogis(-(q - location)/scale)",
    ),
    (
        "lnorm(meanlog = 0, sdlog = 1)",
        "ifelse(x > 0, dnorm(log(x), meanlog, sdlog)/x, 0)",
        "ifelse(q > 0, pnorm(log(q), meanlog, sdlog), 0)",
        "ifelse(q > 0, pnorm(log(q), meanlog, sdlog, FALSE), 1)",
    ),
    (
        "gamma(shape, rate = 1)",
        "ifelse(x < 0, 0, exp(xlogy(shape - 1, rate*x) - rate*x - lgamma(shape))*rate)",
        "gammainc(shape, rate*pmax(q, 0))",
        "gammaincc(shape, rate*pmax(q, 0))",
    ),
    (
        "gamma(shape, scale)",
        "dgamma(x, shape, 1/scale)",
        "gammainc(shape, pmax(q, 0)/scale)",
        "gammaincc(shape, pmax(q, 0)/scale)",
    ),
    (
        "weibull(shape, scale = 1)",
        "ifelse(x < 0, 0, shape/scale*(x/scale)^(shape - 1)*exp(-(x/scale)^shape))",
        "-expm1(-(pmax(q, 0)/scale)^shape)",
        "exp(-(pmax(q, 0)/scale)^shape)",
    ),
    (
        "beta(shape1, shape2)",
        "ifelse(x < 0 | x > 1, 0, "
        "exp(xlogy(shape1 - 1, x) + xlogy(shape2 - 1, 1 - x) - lbeta(shape1, shape2)))",
        "betainc(shape1, shape2, clip(q, 0, 1))",
        "betainc(shape2, shape1, 1 - clip(q, 0, 1))",
    ),
    (
        "exp(rate = 1)",
        "ifelse(x < 0, 0, rate*exp(-rate*x))",
        "-expm1(-rate*pmax(q, 0))",
        "exp(-rate*pmax(q, 0))",
    ),
    (
        "t(df)",
        "exp(-(df + 1)/2*log1p(x^2/df) - lbeta(df/2, 0.5))/sqrt(df)",
        "stdtr(df, q)",
        "stdtr(df, -q)",
    ),
    (
        "cauchy(location = 0, scale = 1)",
        "1/(pi*scale*(1 + ((x - location)/scale)^2))",
        "atan2(1, -(q - location)/scale)/pi",
        "atan2(1, (q - location)/scale)/pi",
    ),
]


def _distribution(signature: str, density: str, below: str, above: str) -> dict[str, str]:
    name, parameters = signature.removesuffix(")").split("(")
    chance = f"ifelse(lower.tail, {below}, {above})"
    return {
        f"d{name}(x, {parameters}, log = FALSE)": f"ifelse(log, log({density}), {density})",
        f"p{name}(q, {parameters}, lower.tail = TRUE, log.p = FALSE)": (
            f"ifelse(log.p, log({chance}), {chance})"
        ),
    }


# Standard curves, each with its conventions. Of parameter values that give the same curve, the fit
# reports those that keep to them. One with `>=` is a bound, since no other values give that curve.
CURVES = {
    # R's self-starting models.
    "SSasymp(input, Asym, R0, lrc)": ["Asym + (R0 - Asym)*exp(-exp(lrc)*input)"],
    "SSasympOff(input, Asym, lrc, c0)": ["Asym*(1 - exp(-exp(lrc)*(input - c0)))"],
    "SSasympOrig(input, Asym, lrc)": ["Asym*(1 - exp(-exp(lrc)*input))"],
    "SSbiexp(input, A1, lrc1, A2, lrc2)": [
        "A1*exp(-exp(lrc1)*input) + A2*exp(-exp(lrc2)*input)",
        "lrc1 > lrc2",
    ],
    "SSfol(Dose, input, lKe, lKa, lCl)": [
        "Dose*exp(lKa + lKe - lCl)*(exp(-exp(lKe)*input) - exp(-exp(lKa)*input))"
        "/(exp(lKa) - exp(lKe))",
        "lKa > lKe",
    ],
    "SSfpl(input, A, B, xmid, scal)": ["A + (B - A)/(1 + exp((xmid - input)/scal))", "scal > 0"],
    "SSgompertz(x, Asym, b2, b3)": ["Asym*exp(-b2*b3^x)"],
    "SSlogis(input, Asym, xmid, scal)": ["Asym/(1 + exp((xmid - input)/scal))"],
    "SSmicmen(input, Vm, K)": ["Vm*input/(K + input)"],
    "SSweibull(x, Asym, Drop, lrc, pwr)": ["Asym - Drop*exp(-exp(lrc)*x^pwr)", "pwr > 0"],
    # The dose-response curves of R's package drc (Ritz, Baty, Streibig and Gerhard, 2015).
    "LL.2(dose, b, e)": ["1/(1 + (dose/e)^b)", "e > 0"],
    "LL.3(dose, b, d, e)": ["d/(1 + (dose/e)^b)", "e > 0"],
    "LL.4(dose, b, c, d, e)": ["c + (d - c)/(1 + (dose/e)^b)", "c < d", "e > 0"],
    "LL.5(dose, b, c, d, e, f)": ["c + (d - c)/(1 + (dose/e)^b)^f", "c < d", "e > 0", "f > 0"],
    "W1.4(dose, b, c, d, e)": ["c + (d - c)*exp(-(dose/e)^b)", "c < d", "e > 0"],
    "W2.4(dose, b, c, d, e)": ["c + (d - c)*(1 - exp(-(dose/e)^b))", "c < d", "e > 0"],
    "BC.5(dose, b, c, d, e, f)": ["c + (d - c + f*dose)/(1 + (dose/e)^b)", "c < d", "e > 0"],
    # Peaks. `gamma` is the half width at half height, and `share` is the Lorentzian's.
    "gaussian(x, area, center, sigma)": [
        "area/(sigma*sqrt(2*pi))*exp(-((x - center)/sigma)^2/2)",
        "sigma > 0",
    ],
    "lorentzian(x, area, center, gamma)": [
        "area/(pi*gamma)/(1 + ((x - center)/gamma)^2)",
        "gamma > 0",
    ],
    "voigt(x, area, center, sigma, gamma)": [
        "area*voigt_profile(x - center, sigma, gamma)",
        "sigma >= 0",
        "gamma >= 0",
    ],
    "pvoigt(x, area, center, fwhm, share)": [
        "area/fwhm*(share*(2/pi)/(1 + 4*((x - center)/fwhm)^2)"
        " + (1 - share)*sqrt(log(16)/pi)*exp(-log(16)*((x - center)/fwhm)^2))",
        "fwhm > 0",
    ],
}

DEFINED = {
    **_SHORTHAND,
    **{key: body for entry in _DISTRIBUTIONS for key, body in _distribution(*entry).items()},
    **{signature: body for signature, (body, *_) in CURVES.items()},
}

# NumPy's and SciPy's spellings, which may have one of the `PREFIXES`.
PREFIXES = ("np.", "numpy.", "math.", "special.", "scipy.special.")
SYNONYMS = {
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "ceil": "ceiling",
    "absolute": "abs",
    "fabs": "abs",
    "Mod": "abs",
    "real": "Re",
    "imag": "Im",
    "angle": "Arg",
    "conj": "Conj",
    "conjugate": "Conj",
    "minimum": "pmin",
    "maximum": "pmax",
    "where": "ifelse",
    "pow": "power",
    "remainder": "mod",
    "deg2rad": "radians",
    "rad2deg": "degrees",
    "expit": "plogis",
    "logit": "qlogis",
    "ndtr": "pnorm",
    "ndtri": "qnorm",
    "gammaln": "lgamma",
    "psi": "digamma",
    "betaln": "lbeta",
    "jn": "jv",
    "yn": "yv",
    "kn": "kv",
}
