"""R's `update` for formulas: `.` stands for what a side was."""

from formulamodels.formula.parser import parse_formula
from formulamodels.formula.printer import show_formula
from formulamodels.formula.tree import Call, Formula, Name, Node, substitute


def updated(old: str, new: str) -> str:
    """Fill in the dots of `new`. With no left side of its own, it keeps the old one."""
    before, after = parse_formula(old), parse_formula(new)
    left = before.left if after.left is None else _filled(after.left, before.left)
    filled = Formula(left, _filled(after.right, before.right))
    return new if filled == after else show_formula(filled)


def _filled(side: Node, old: Node | None) -> Node:
    match side, old:
        case _, None:
            return side
        case Call("+", (Name("."), *others)), Call("+", terms):
            # One flat sum, so that a chain of updates gathers no brackets.
            return Call("+", (*terms, *(_filled(other, old) for other in others)))
    assert old is not None
    return substitute(side, {".": old})
