"""Model families for measuring the search, and a generator of problems from them.

A family is written with its true parameters in natural units: predictors of order 1 to 10, and a
response of order 1. The generator then draws units X and Y, and an offset O where the model can
absorb one, and each parameter's entry says how it changes with them.
"""

# ruff: noqa: E501, E741, C408

from dataclasses import dataclass

import numpy as np

from formulamodels.formula.evaluation import value_of
from formulamodels.formula.expansion import expand
from formulamodels.formula.parser import parse_expression
from formulamodels.formula.tree import names_in


@dataclass(frozen=True)
class Family:
    name: str
    design: str
    forms: tuple[str, ...]
    truth: object  # (u, X, Y, O) -> parameters, where u(a, b) is uniform


def family(name, design, truth, *forms):
    return Family(name, design, forms, truth)


log, exp = np.log, np.exp

# fmt: off
FAMILIES = [
    # Growth
    family("logistic", "shifted", lambda u, X, Y, O: dict(A=Y, m=O + X*(m := u(3, 7)), s=X*(s := u(.4, 1.5)), k=1/(X*s), b=(O/X + m)/s),
           "A/(1 + exp(-(x - m)/s))", "A/(1 + exp(b - k*x))", "A*plogis(k*(x - m))"),
    family("verhulst", "even", lambda u, X, Y, O: dict(K=Y, N0=Y*(n := u(.01, .1)), r=u(.6, 1.5)/X, c=1/n - 1),
           "K*N0*exp(r*x)/(K + N0*(exp(r*x) - 1))", "K/(1 + (K - N0)/N0*exp(-r*x))", "K/(1 + c*exp(-r*x))"),
    family("richards", "shifted", lambda u, X, Y, O: dict(A=Y, m=O + X*u(3, 6), k=u(.7, 1.5)/X, v=u(.5, 2.5)),
           "A/(1 + exp(-k*(x - m)))^(1/v)", "A*(1 + v*exp(-k*(x - m)))^(-1/v)"),
    family("gompertz", "shifted", lambda u, X, Y, O: dict(A=Y, m=O + X*(m := u(2, 5)), k=(k := u(.5, 1.2))/X, b=k*(O/X + m), mu=Y*k/X/np.e),
           "A*exp(-exp(-k*(x - m)))", "A*exp(-exp(b - k*x))", "A*exp(-exp(mu*exp(1)/A*(m - x) + 1))"),
    family("bertalanffy", "shifted", lambda u, X, Y, O: dict(L=Y, k=u(.2, .6)/X, t0=O - X*u(.2, 1.5)),
           "L*(1 - exp(-k*(x - t0)))", "L*(1 - exp(-k*(x - t0)))^3"),
    family("weibull growth", "positive", lambda u, X, Y, O: dict(A=Y, D=Y*u(.6, .9), s=(s := X*u(3, 6)), p=(p := u(1.3, 3)), lrc=-p*log(s), k=s**-p),
           "A - D*exp(-(x/s)^p)", "SSweibull(x, A, D, lrc, p)", "A - D*exp(-k*x^p)"),
    family("chapman", "positive", lambda u, X, Y, O: dict(A=Y, k=(k := u(.3, .7))/X, p=(p := u(1.5, 4)), m=1 - 1/p, tau=X/k),
           "A*(1 - exp(-k*x))^p", "A*(1 - exp(-x/tau))^(1/(1 - m))"),
    family("asymptote", "even", lambda u, X, Y, O: dict(A=Y, R=Y*u(-1, .5), lrc=log(k := u(.2, .9)/X), k=k, B=Y*u(.3, 2)),
           "SSasymp(x, A, R, lrc)", "A - B*exp(-k*x)", "A*(1 - R/A*exp(-k*x))"),
    family("mmf", "positive", lambda u, X, Y, O: dict(a=Y*u(.05, .2), c=Y, d=(d := u(1.5, 3)), b=(e := X*u(2, 5))**d, k=1/e),
           "(a*b + c*x^d)/(b + x^d)", "c - (c - a)/(1 + (k*x)^d)"),
    family("double logistic", "shifted long", lambda u, X, Y, O: dict(c=Y*.2, A=Y, B=Y*u(.5, 1.5), m1=O + X*u(2, 3.5), m2=O + X*u(6.5, 8), s1=X*u(.2, .5), s2=X*u(.2, .5)),
           "c + A*(1/(1 + exp((m1 - x)/s1)) - 1/(1 + exp((m2 - x)/s2)))", "A*plogis((x - m1)/s1) + B*plogis((x - m2)/s2)"),
    family("baranyi", "even long", lambda u, X, Y, O: dict(y0=u(2, 4), top=u(14, 20), mu=(mu := u(2.5, 4))/X, lag=X*(lag := u(1, 2.5)), h=mu*lag),
           "top + log((-1 + exp(mu*lag) + exp(mu*x))/(exp(mu*x) - 1 + exp(mu*lag + top - y0)))", "y0 + log(1 + exp(mu*x - h)) - log(1 + exp(mu*x - h + y0 - top))"),
    family("bass", "even", lambda u, X, Y, O: dict(m=Y, p=u(.01, .05)/X, q=u(.5, 1)/X, M=Y*X),
           "m*(1 - exp(-(p + q)*x))/(1 + q/p*exp(-(p + q)*x))", "M*(p + q)^2/p*exp(-(p + q)*x)/(1 + q/p*exp(-(p + q)*x))^2"),
    # Dose and response
    family("hill", "dose", lambda u, X, Y, O: dict(top=Y, low=Y*u(.05, .3), e=(e := X*10**u(-.7, .7)), h=u(.7, 2.5), le=np.log10(e)),
           "low + (top - low)/(1 + (x/e)^h)", "low + (top - low)*x^h/(e^h + x^h)", "low + (top - low)/(1 + exp(h*(log(x) - log(e))))", "low + (top - low)/(1 + 10^((le - log10(x))*h))"),
    family("five parameter", "dose long", lambda u, X, Y, O: dict(d=Y, c=Y*.1, e=(e := X*10**u(-.5, .5)), b=u(1, 2), f=u(.4, 2), le=log(e)),
           "c + (d - c)/(1 + (x/e)^b)^f", "c + (d - c)/(1 + exp(b*(log(x) - le)))^f"),
    family("brain-cousens", "dose long", lambda u, X, Y, O: dict(d=Y, c=Y*.1, e=X*(e := 10**u(-.5, .3)), b=u(1.8, 3), f=Y*u(1, 3)/e/X),
           "c + (d - c + f*x)/(1 + (x/e)^b)", "(d + f*x)/(1 + exp(b*log(x/e)))"),
    family("weibull dose", "dose", lambda u, X, Y, O: dict(d=Y, c=Y*.1, e=X*10**u(-.5, .5), b=u(.7, 2)),
           "c + (d - c)*exp(-exp(b*(log(x) - log(e))))", "c + (d - c)*(1 - exp(-(x/e)^b))"),
    family("biphasic", "dose long", lambda u, X, Y, O: dict(A=Y, B=Y*u(.5, 1), f=u(.3, .7), e1=X*10**u(-1.4, -.8), e2=X*10**u(.6, 1.2), h1=u(1, 2), h2=u(1, 2)),
           "A*(f/(1 + (e1/x)^h1) + (1 - f)/(1 + (e2/x)^h2))", "A/(1 + (e1/x)^h1) - B/(1 + (e2/x)^h2)"),
    family("probit", "dose", lambda u, X, Y, O: dict(A=Y, m=(m := log(X) + u(-1, 1)), s=(s := u(.6, 1.5)), a=-m/s, b=1/s),
           "A*pnorm((log(x) - m)/s)", "A*pnorm(a + b*log(x))"),
    family("cedergreen", "dose long", lambda u, X, Y, O: dict(d=Y, c=Y*.1, e=X*u(2, 5), b=u(1.5, 3), f=Y*u(.4, .9), g=X*u(.05, .2)),
           "c + (d - c + f*exp(-g/x))/(1 + (x/e)^b)", "(d + f*x/(g + x))/(1 + (x/e)^b)"),
    # Enzymes and binding
    family("michaelis", "positive", lambda u, X, Y, O: dict(V=Y, K=(K := X*u(.5, 4)), a=K/Y, b=1/Y, k=1/K),
           "V*x/(K + x)", "x/(a + b*x)", "V*k*x/(1 + k*x)"),
    family("competitive", "two", lambda u, X, Y, O: dict(V=Y, K=X*u(.5, 3), Ki=(Ki := u(1, 5)), pK=-np.log10(Ki)),
           "V*x/(K*(1 + z/Ki) + x)", "V/(1 + K/x*(1 + z*10^pK))"),
    family("mixed inhibition", "two", lambda u, X, Y, O: dict(V=Y, K=X*u(.5, 3), Ki=u(1, 4), Ku=u(3, 9), al=u(2, 4)),
           "V*x/(K*(1 + z/Ki) + x*(1 + z/Ku))", "V*x/(K*(1 + z/Ki) + x*(1 + z/(al*Ki)))"),
    family("substrate inhibition", "positive", lambda u, X, Y, O: dict(V=Y, K=X*u(.5, 1.5), Ki=X*u(2, 6)),
           "V*x/(K + x + x^2/Ki)", "V/(1 + K/x + x/Ki)"),
    family("two substrates", "two", lambda u, X, Y, O: dict(V=Y, Ka=X*u(1, 3), Kb=u(1, 3), Kia=X*u(1, 3)),
           "V*x*z/(Kia*Kb + Kb*x + Ka*z + x*z)", "V*x*z/(Kb*x + Ka*z + x*z)"),
    family("tight binding", "positive", lambda u, X, Y, O: dict(F=Y, F0=Y*.2, E=X*u(2, 4), K=X*u(.2, 1)),
           "F0 + F*(E + x + K - sqrt((E + x + K)^2 - 4*E*x))/(2*E)", "F*(1 - (E + x + K - sqrt((E + x + K)^2 - 4*E*x))/(2*E))"),
    family("two sites", "dose long", lambda u, X, Y, O: dict(B1=Y, B2=Y*u(.5, 2), K1=X*u(.03, .1), K2=X*u(3, 10), n=Y/X*.005),
           "B1*x/(K1 + x) + B2*x/(K2 + x)", "B1*x/(K1 + x) + B2*x/(K2 + x) + n*x"),
    family("hougen", "two", lambda u, X, Y, O: dict(a=Y/X, b=Y*u(.1, .5), c=u(.2, 1)/X, d=u(.1, .5)),
           "(a*x - b*z)/(1 + c*x + d*z)", "a*x*z/(1 + c*x + d*z)^2"),
    family("light response", "even", lambda u, X, Y, O: dict(P=Y, al=Y/X*u(.4, 1), th=u(.5, .9), R=Y*.1, be=Y/X*u(.03, .1)),
           "(al*x + P - sqrt((al*x + P)^2 - 4*th*al*x*P))/(2*th) - R", "P*tanh(al*x/P) - R", "P*(1 - exp(-al*x/P))*exp(-be*x/P)"),
    # Temperature
    family("arrhenius", "kelvin", lambda u, X, Y, O: dict(E=(E := u(3e4, 9e4)), A=Y*exp(E/8.314/320), lnA=log(Y) + E/8.314/320, k=Y),
           "A*exp(-E/(8.314*x))", "exp(lnA - E/(8.314*x))", "k*exp(-E/8.314*(1/x - 1/320))"),
    family("vogel", "kelvin", lambda u, X, Y, O: dict(A=Y, B=u(300, 700), T0=u(150, 220), a=u(4, 8)),
           "A*exp(B/(x - T0))", "a - B/(x - T0)", "10^(a - B/(x - T0))"),
    family("schoolfield", "kelvin long", lambda u, X, Y, O: dict(B=Y, E=u(.4, .8), Eh=u(2, 4), Th=u(315, 335)),
           "B*exp(-E/8.617e-5*(1/x - 1/293))/(1 + exp(Eh/8.617e-5*(1/Th - 1/x)))", "B*x/293*exp(E*11605*(1/293 - 1/x))/(1 + exp(Eh*11605*(1/Th - 1/x)))"),
    family("ratkowsky", "shifted", lambda u, X, Y, O: dict(b=Y/X, T0=O - X*u(.3, 1), T1=O + X*u(10.2, 11), c=u(.4, 1)/X, q=Y/X**1.5),
           "b*(x - T0)*(1 - exp(c*(x - T1)))", "q*(x - T0)*sqrt(T1 - x)"),
    family("melting", "kelvin long", lambda u, X, Y, O: dict(a=Y, b=Y*.002, c=Y*3, d=Y*.001, H=u(2e5, 4e5), Tm=u(310, 335)),
           "(a + b*x + (c + d*x)*exp(H/8.314*(1/Tm - 1/x)))/(1 + exp(H/8.314*(1/Tm - 1/x)))", "a + (c - a)/(1 + exp(-H/(8.314*x)*(1 - x/Tm)))"),
    # Exponentials and pharmacokinetics
    family("decay", "even", lambda u, X, Y, O: dict(a=Y, k=(k := u(.2, 1)/X), c=Y*u(-.5, 2), h=log(2)/k, la=log(Y)),
           "a*exp(-k*x) + c", "c + a*2^(-x/h)", "exp(la - k*x)"),
    family("growth in years", "years", lambda u, X, Y, O: dict(r=(r := u(.02, .1)), a=Y*exp(-2000*r), la=log(Y) - 2000*r, c=Y*u(.5, 2), g=exp(r)),
           "a*exp(r*x)", "c + exp(la + r*x)", "a*g^x"),
    family("two exponentials", "even long", lambda u, X, Y, O: dict(A=Y, B=Y*u(.2, .8), k1=(a := u(1.5, 3)/X), k2=(b := u(.1, .3)/X), f=u(.4, .7), l1=log(a), l2=log(b), c=Y*.1),
           "A*exp(-k1*x) + B*exp(-k2*x)", "SSbiexp(x, A, l1, B, l2)", "c + A*(f*exp(-k1*x) + (1 - f)*exp(-k2*x))"),
    family("three exponentials", "geometric long", lambda u, X, Y, O: dict(A=Y, B=Y*u(.4, 1), C=Y*u(.3, .6), t1=X*u(.02, .05), t2=X*u(.4, .8), t3=X*u(8, 20)),
           "A*exp(-x/t1) + B*exp(-x/t2) + C*exp(-x/t3)", "A*(1 - exp(-x/t1)) + B*(1 - exp(-x/t2)) + C*(1 - exp(-x/t3))"),
    family("stretched", "positive", lambda u, X, Y, O: dict(a=Y, t=(t := X*u(1, 4)), b=(b := u(.5, .9)), c=Y*.1, k=t**-b),
           "a*exp(-(x/t)^b) + c", "a*exp(-k*x^b)"),
    family("oral dose", "even", lambda u, X, Y, O: dict(V=(V := 1/Y), ka=(a := u(1, 3)/X), ke=(e := u(.1, .4)/X), CL=V*e, lKa=log(a), lKe=log(e), lCl=log(V*e)),
           "ka/(V*(ka - ke))*(exp(-ke*x) - exp(-ka*x))", "SSfol(1, x, lKe, lKa, lCl)", "ka/(V*ka - CL)*(exp(-CL/V*x) - exp(-ka*x))"),
    family("oral dose with lag", "even long", lambda u, X, Y, O: dict(A=Y, V=1/Y, ka=u(1, 3)/X, ke=u(.1, .4)/X, lag=X*u(.5, 2)),
           "A*(exp(-ke*pmax(x - lag, 0)) - exp(-ka*pmax(x - lag, 0)))", "ifelse(x > lag, ka/(V*(ka - ke))*(exp(-ke*(x - lag)) - exp(-ka*(x - lag))), 0)"),
    family("gamma variate", "positive", lambda u, X, Y, O: dict(b=(b := u(.5, 2.5)), a=Y/X**b, c=(c := u(.4, 1))/X, A=Y, tp=X*b/c),
           "a*x^b*exp(-c*x)", "A*(x/tp)^b*exp(b*(1 - x/tp))"),
    family("infusion", "even long", lambda u, X, Y, O: dict(A=Y, k=u(.3, 1)/X, T=X*u(3, 6)),
           "A*(1 - exp(-k*pmin(x, T)))*exp(-k*pmax(x - T, 0))", "ifelse(x < T, A*(1 - exp(-k*x)), A*(1 - exp(-k*T))*exp(-k*(x - T)))"),
    # Peaks
    family("gaussian", "shifted", lambda u, X, Y, O: dict(h=Y, c=Y*u(0, 1), m=O + X*u(3, 7), s=(s := X*u(.8, 1.6)), A=Y*s, k=1/s**2),
           "c + h*exp(-(x - m)^2/(2*s^2))", "A*dnorm(x, m, s)", "h*exp(-k*(x - m)^2)"),
    family("narrow line", "shifted dense", lambda u, X, Y, O: dict(h=Y*u(.5, 1), c=Y, d=Y/X*.02, m=O + X*u(1, 9), w=X*u(.08, .25)),
           "c + d*x - h/(1 + ((x - m)/w)^2)", "c + h*w^2/((x - m)^2 + w^2)"),
    family("two peaks", "shifted dense", lambda u, X, Y, O: dict(h1=Y, h2=Y*u(.4, 1), m1=O + X*(m := u(3, 5)), m2=O + X*(m + u(1.2, 2.5)), s1=X*u(.4, .8), s2=X*u(.4, .8), c=Y*.2),
           "h1*exp(-((x - m1)/s1)^2) + h2*exp(-((x - m2)/s2)^2) + c", "h1/(1 + ((x - m1)/s1)^2) + h2/(1 + ((x - m2)/s2)^2)"),
    family("three peaks", "dense", lambda u, X, Y, O: dict(h1=Y, h2=Y*u(.4, 1), h3=Y*u(.4, 1), m1=X*u(2.5, 3.5), m2=X*u(4.5, 5.5), m3=X*u(6.5, 8), s1=X*u(.3, .7), s2=X*u(.3, .7), s3=X*u(.3, .7), b=Y, k=.3/X),
           "h1*exp(-(x - m1)^2/(2*s1^2)) + h2*exp(-(x - m2)^2/(2*s2^2)) + h3*exp(-(x - m3)^2/(2*s3^2)) + b*exp(-k*x)", "h1*exp(-((x - m1)/s1)^2) + h2*exp(-((x - m2)/s1)^2) + h3*exp(-((x - m3)/s1)^2)"),
    family("four peaks", "shifted dense", lambda u, X, Y, O: {f"{p}{i}": v for i in range(4) for p, v in dict(h=Y*u(.4, 1), m=O + X*(1.5 + 2.2*i + u(-.4, .4)), s=X*u(.3, .7)).items()},
           " + ".join(f"h{i}*exp(-((x - m{i})/s{i})^2)" for i in range(4)), " + ".join(f"h{i}/(1 + ((x - m{i})/s{i})^2)" for i in range(4))),
    family("pseudo-voigt", "shifted dense", lambda u, X, Y, O: dict(A=Y, c=Y*.1, f=u(.3, .7), m=O + X*u(3, 7), w=X*u(.4, 1), q=u(1.2, 3)),
           "c + A*(f/(1 + ((x - m)/w)^2) + (1 - f)*exp(-log(2)*((x - m)/w)^2))", "c + A*(1 + ((x - m)/w)^2)^(-q)"),
    family("tailed peak", "shifted dense", lambda u, X, Y, O: dict(A=Y, m=O + X*u(2.5, 4), s=X*u(.3, .6), t=X*u(.6, 1.5), al=u(2, 4)),
           "A*exp(s^2/(2*t^2) - (x - m)/t)*erfc((s/t - (x - m)/s)/sqrt(2))", "A*exp(-((x - m)/t)^2/2)*(1 + erf(al*(x - m)/t))"),
    family("lognormal peak", "geometric", lambda u, X, Y, O: dict(A=Y*X, h=Y, m=(m := log(X) + u(-1, 1)), s=u(.7, 1.2), c=exp(m)),
           "A/(x*s)*exp(-(log(x) - m)^2/(2*s^2))", "h*exp(-(log(x/c)/s)^2)"),
    family("resonance", "positive dense", lambda u, X, Y, O: dict(A=Y*X**2, B=Y, w0=X*u(3, 7), g=X*u(.4, 1.2), q=u(1, 3), Q=u(4, 12)),
           "A/sqrt((w0^2 - x^2)^2 + (g*x)^2)", "B*(q + (x - w0)/g)^2/(1 + ((x - w0)/g)^2)", "B/sqrt(1 + Q^2*(x/w0 - w0/x)^2)"),
    family("spot", "two", lambda u, X, Y, O: dict(A=Y, c=Y*.1, mx=X*u(3, 7), mz=u(3, 7), sx=X*u(1.5, 3), sz=u(1.5, 3)),
           "c + A*exp(-(x - mx)^2/(2*sx^2) - (z - mz)^2/(2*sz^2))", "A/(1 + ((x - mx)/sx)^2 + ((z - mz)/sz)^2)"),
    # Waves
    family("sinusoid", "shifted dense", lambda u, X, Y, O: dict(a=Y, b=Y*u(-1, 1), c=Y*u(-2, 2), w=(w := u(1, 12)/X), p=u(-3, 3), T=2*np.pi/w, t0=O + X*u(0, 1)),
           "c + a*sin(w*x + p)", "c + a*cos(2*pi*(x - t0)/T)", "a*sin(w*x) + b*cos(w*x)"),
    family("damped wave", "dense", lambda u, X, Y, O: dict(a=Y, c=Y*u(-1, 1), w=(w := u(2, 10)/X), p=u(-3, 3), k=(k := u(.1, .5)/X), z0=k/w, f=w/6.28),
           "c + a*exp(-k*x)*cos(2*pi*f*x + p)", "a*exp(-z0*w*x)*sin(w*sqrt(1 - z0^2)*x + p)"),
    family("two waves", "dense", lambda u, X, Y, O: dict(a=Y, b=Y*u(.3, .8), w=u(1, 5)/X, v=u(6, 14)/X, p=u(-3, 3), q=u(-3, 3), d=Y/X*.2),
           "a*sin(w*x + p) + b*sin(v*x + q) + d*x", "a*sin(w*x + p) + b*sin(2*w*x + q)"),
    family("fringes", "dense", lambda u, X, Y, O: dict(a=Y, c=Y*.1, w=u(1, 4)/X, p=u(0, 3), m=X*u(4.03, 6), s=X*u(1.5, 3)),
           "c + a*sin(w*x + p)^2", "a*(sin(w*(x - m))/(w*(x - m)))^2 + c", "a*exp(-((x - m)/s)^2)*cos(2*w*x + p)"),
    family("chirp", "dense", lambda u, X, Y, O: dict(a=Y, w=u(1, 3)/X, r=u(.03, .15)/X**2, p=u(-3, 3), d=u(.02, .08)/X),
           "a*sin(w*x + r*x^2 + p)", "a*cos(w*x*(1 + d*x) + p)"),
    # Breaks and plateaus
    family("broken stick", "shifted", lambda u, X, Y, O: dict(a=Y, b=Y/X*u(.1, .3), d=-Y/X*u(.3, .6), c=O + X*u(3, 7)),
           "a + b*(x - c) + d*pmax(x - c, 0)", "ifelse(x < c, a + b*(x - c), a + d*(x - c))", "a + b*(x - c) + d*abs(x - c)"),
    family("plateau", "even", lambda u, X, Y, O: dict(a=Y*.3, b=Y/X*(b := u(.1, .3)), c=X*(c := u(3, 7)), top=Y*(.3 + b*c)),
           "a + b*pmin(x, c)", "pmin(a + b*x, top)", "a + b*(x - c)*(x <= c)"),
    family("quadratic plateau", "even", lambda u, X, Y, O: dict(a=Y*.3, b=(b := Y/X*u(.2, .4)), c=(c := X*u(4, 7)), q=-b/2/c, top=Y),
           "ifelse(x < -b/(2*q), a + b*x + q*x^2, a - b^2/(4*q))", "top + q*pmin(x - c, 0)^2"),
    family("two breaks", "shifted dense", lambda u, X, Y, O: dict(a=Y, b=Y/X*u(.3, .6), d=-Y/X*u(.5, 1), c1=O + X*u(2, 4), c2=O + X*u(6, 8)),
           "a + b*pmax(x - c1, 0) + d*pmax(x - c2, 0)", "a + b*(pmin(pmax(x, c1), c2) - c1)"),
    family("threshold", "shifted long", lambda u, X, Y, O: dict(a=Y*.2, p=(p := u(1.2, 2.5)), b=Y/X**p*.1, c=O + X*u(2, 5), A=Y, k=u(.4, 1)/X),
           "a + b*pmax(x - c, 0)^p", "ifelse(x < c, A, a + (A - a)*exp(-k*(x - c)))"),
    family("step", "shifted long", lambda u, X, Y, O: dict(a=Y, b=Y*u(1.5, 3), c=O + X*u(2, 8), d=Y/X*.05, w=X*u(.2, .8)),
           "ifelse(x < c, a, b)", "a + d*x + b*(x > c)", "a + b*tanh((x - c)/w)", "a + b*atan((x - c)/w)"),
    # Rational functions and powers
    family("rational", "positive long", lambda u, X, Y, O: dict(a=Y*.2, b=Y/X, c=Y/X**2*u(.05, .2), d=-u(0, .4)/X, e=u(.15, .4)/X**2),
           "(a + b*x)/(1 + d*x + e*x^2)", "(a + b*x + c*x^2)/(1 + d*x + e*x^2)"),
    family("yield density", "positive", lambda u, X, Y, O: dict(a=1/Y, b=u(.2, 1)/Y/X, c=u(.05, .2)/Y/X**2, t=u(1, 2), w=Y, k=u(.3, 1)/X),
           "1/(a + b*x + c*x^2)", "(a + b*x)^(-t)", "w*(1 + k*x)^(-t)"),
    family("power", "positive", lambda u, X, Y, O: dict(b=(b := u(.3, 2.5)), a=Y/X**b, c=Y*u(1, 4), x0=-X*u(.2, 2)),
           "a*x^b + c", "a*(x - x0)^b"),
    family("production", "two", lambda u, X, Y, O: dict(b=(b := u(.3, .8)), c=u(.2, .7), a=Y/X**b, A=Y, d=u(.3, .7), r=u(.4, 1.5), k=1/X),
           "a*x^b*z^c", "A*((k*x)^(-r) + z^(-r))^(-c/r)"),
    family("carreau", "geometric long", lambda u, X, Y, O: dict(e0=Y, ei=Y*.02, lam=u(1, 5)/X, n=u(.2, .6), a=u(1, 2.5)),
           "ei + (e0 - ei)*(1 + (lam*x)^2)^((n - 1)/2)", "e0*(1 + (lam*x)^a)^((n - 1)/a)"),
    family("retention", "geometric long", lambda u, X, Y, O: dict(r=Y*.1, s=Y*.45, al=u(.5, 3)/X, n=u(1.4, 2.5), h=X*u(.1, .5), lam=u(.3, .8)),
           "r + (s - r)/(1 + (al*x)^n)^(1 - 1/n)", "r + (s - r)*pmin(1, (h/x)^lam)"),
    family("potential", "positive long", lambda u, X, Y, O: dict(D=Y, a=u(.3, .6)/X, r0=X*u(2, 3), c=Y*u(-1, 1)),
           "D*(1 - exp(-a*(x - r0)))^2 + c", "D*(exp(-2*a*(x - r0)) - 2*exp(-a*(x - r0)))"),
    family("planck", "positive", lambda u, X, Y, O: dict(A=Y/X**3, T=X*u(.8, 2), B=Y*X**5, c=X*u(8, 16), M=Y, a=X*u(.7, 2)),
           "A*x^3/(exp(x/T) - 1)", "B/x^5/expm1(c/x)", "M*(1/tanh(x/a) - a/x)"),
    # Under a log or a root
    family("logarithm", "shifted", lambda u, X, Y, O: dict(a=Y, b=Y*u(.5, 2), c=O - X*u(.1, 2), k=u(.5, 3)/X, q=Y/X**.5),
           "a + b*log(x - c)", "b*log(1 + k*(x - c))", "a + q*sqrt(x - c)"),
    family("logged saturation", "positive", lambda u, X, Y, O: dict(V=Y, K=X*u(1, 4), a=Y/X, b=u(.1, .3)/X, d=u(1, 2)),
           "log(V*x/(K + x))", "log(a) + log(x) - b*x", "log(a*x/(1 + (x/K)^d))"),
    family("logged exponentials", "even long", lambda u, X, Y, O: dict(A=Y, B=Y*u(.02, .1), k1=u(1, 2)/X, k2=u(.1, .2)/X, f=u(.9, .99), n=np.log10(Y)),
           "log(A*exp(-k1*x) + B*exp(-k2*x))", "n + log10(f*exp(-k1*x) + (1 - f)*exp(-k2*x))", "sqrt(A*exp(-k1*x) + B)"),
    family("hyperbola", "shifted", lambda u, X, Y, O: dict(w=Y, m=O + X*u(3, 7), z0=X*u(1, 3), t=Y/X*u(.3, 1)),
           "w*sqrt(1 + ((x - m)/z0)^2)", "sqrt(w^2 + t^2*(x - m)^2)", "w*cosh((x - m)/z0)"),
]
# fmt: on

# Every third family is held out: the search's rules are not tuned on them.
SEEN = [each for place, each in enumerate(FAMILIES) if place % 3 != 2]
HELD_OUT = FAMILIES[2::3]


def predictors(design, rows, random):
    """The predictor in natural units, evenly spaced or not."""
    even = np.linspace(0, 1, rows) if random.random() < 0.6 else np.sort(random.random(rows))
    even = (even + np.linspace(0, 1, rows)) / 2
    if "dose" in design:
        return np.r_[0, 10 ** (4 * even[1:] - 2)]
    if "geometric" in design:
        return 10 ** (4 * even - 2)
    if "two" in design:
        return 0.2 + 9.8 * random.permutation(even)
    return 0.3 + 9.7 * even if "positive" in design else 10 * even


def problem(family, seed):
    """A formula, a table and the true parameters."""
    random = np.random.default_rng([seed, *family.name.encode()])
    form, design = family.forms[seed % len(family.forms)], family.design
    fewest = 80 if "dense" in design else 20 if "long" in design or "two" in design else 8
    rows = int(np.exp(random.uniform(np.log(fewest), np.log(500))))
    X, Y = 10 ** random.uniform(-9, 9, 2)
    offset = X * random.choice([0, 20, 2000]) if "shifted" in design else 0.0
    x = predictors(design, rows, random)
    x = 280 + 8 * x if "kelvin" in design else 1980 + 4 * x if "years" in design else offset + X * x
    data = {"x": x, "z": random.uniform(0.2, 10, rows)}
    right = expand(parse_expression(form))
    truth = family.truth(random.uniform, X, Y, offset)
    truth = {name: float(truth[name]) for name in names_in(right) if name in truth}
    with np.errstate(all="ignore"):
        mean = value_of(right, {"pi": np.pi} | truth | data)
    noise = np.std(mean) * 10 ** random.uniform(-2.5, -1)
    return f"y ~ {form}", data | {"y": mean + noise * random.standard_normal(rows)}, truth
