"""Random formulas: well formed, and then damaged."""

import random
from dataclasses import replace

import numpy as np
import pytest

import formulamodels as fm
from formulamodels.formula.parser import parse_statements
from formulamodels.formula.printer import show_statements
from formulamodels.formula.tree import Call, rewrite

DATA = {"x": [1, 2, 3, 5, 6, 8], "y": [2, 3, 5, 6, 6, 7], "z": [9, 7, 6, 3, 3, 1], "g": [*"uvuvuv"]}
LEAVES = ["x", "x", "x", "a", "a", "b", "u", "2", "0.5", "1e-3", "2L", "pi", "`x`", "c[g]", "TRUE"]
FORMS = [
    *(f"{{}} {operator} {{}}" for operator in [*"++--***//^<&|", "**", "==", ">=", "%%", "//"]),
    *("({})", "-{}", "!{}", "exp({})", "log({}, base = 2)", "pmax({}, {})", "Re({}*1i + 2j)"),
    *("ifelse({}, {}, {})", "(g == 'u')*{}", "sum(j*{}, j, 1, 3)", "({}) +\n {}", "sinc({})"),
    *("integral(exp(-v*{}), v, 0, x)", "root(v - ({}), v, -99, 99)", "({} # a note\n)"),
]
STATEMENTS = ["y ~ {}", "y ~ a*u + {}", "log(z) ~ {}", "w = {}", "A' = {}", "A(0) = {}", "A += {}"]
DAMAGE = [*"+-*/^()[],~<&!=:;#'\"`\n% .$", "+=", "==", "1e999", "1i", "NULL", "Inf", "mean(", "'u'"]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    form = rng.choice(FORMS)
    return form.format(*[expression(rng, depth - 1) for _ in range(form.count("{}"))])


def formula(rng, kinds):
    statements = ["u = x/2", *(kind.format(expression(rng, 3)) for kind in kinds)]
    return rng.choice(["\n", "; ", "\n\n  ", " # a note\n"]).join(statements)


def damaged(rng, text):
    for _ in range(rng.randint(1, 2)):
        place = rng.randrange(len(text))
        text = text[:place] + rng.choice(["", *DAMAGE]) + text[place + rng.randint(0, 1) :]
    return text


def meaning(statement):
    """The printer may add brackets that change nothing, as in x < (!a)."""

    def unbracketed(node):
        is_bracket = isinstance(node, Call) and node.function == "("
        return rewrite(node.arguments[0], unbracketed) if is_bracket else None

    return replace(statement, right=rewrite(statement.right, unbracketed))


def test_what_is_printed_parses_to_the_same_statements():
    rng, compared = random.Random(0), 0
    for case in range(2000):
        text = formula(rng, ["y ~ {}", *rng.choices(STATEMENTS, k=2)])
        try:
            statements = parse_statements(damaged(rng, text) if case % 2 else text)
        except fm.FormulaError:
            continue
        again = parse_statements(show_statements(statements))
        assert list(map(meaning, again)) == list(map(meaning, statements)), text
        compared += 1
    assert compared > 900


@pytest.mark.filterwarnings("ignore::formulamodels.FitWarning")
def test_any_text_gives_a_fit_or_one_of_our_errors():
    rng, fitted = random.Random(1), 0
    for case in range(250):
        text = formula(rng, [rng.choice(STATEMENTS[:2]), *rng.choices(STATEMENTS, k=case % 5 // 4)])
        text = damaged(rng, text) if case % 3 == 0 else text
        try:
            fit = fm.nls(text, DATA)
        except fm.Error:
            continue
        assert np.isfinite(fit.coef).all(), text
        again = fm.nls(show_statements(parse_statements(text)), DATA, start=fit.coef)
        assert again.rss == pytest.approx(fit.rss), text
        fitted += 1
    assert fitted > 50
