"""Simplify a model's tree to real arithmetic, from which the search can read scales and roles.

A sketch has the model's order of magnitude, and its parameters stand in the same kind of place. It
is never fitted.
"""

from __future__ import annotations

from typing import TypeAlias

from formulamodels.autodiff.tape import Program, input_name
from formulamodels.formula import loops
from formulamodels.formula.functions import is_complex
from formulamodels.formula.tree import Call, Name, Node, Number, rewrite

# For the first coefficient of a submodel: all of them, each with the input that it multiplies.
Blocks: TypeAlias = dict[str, dict[str, str | None]]


def sketch(program: Program) -> tuple[Node, Blocks]:
    """The skeleton with no loop and no complex value, and with one parameter for each submodel."""
    blocks: Blocks = {}
    hidden = {node: input_name(j) for j, node in enumerate(program.inputs)}

    def pooled(node: Node) -> Node | None:
        if not (isinstance(node, Call) and node.function == "+"):
            return None
        block: dict[str, str | None] = {}
        for term in node.arguments:
            match term:
                case Name(name) if name.endswith(".(Intercept)"):
                    block[name] = None
                case Call("*", (Name(name), Name(x))) if hidden.get(Name(f"[{name}]")) == x:
                    block[name] = x
        if len(block) < max(len(node.arguments), 2):
            return None
        blocks[first := next(iter(block))] = block
        return Name(first)

    return loops.sketch(rewrite(rewrite(program.skeleton, pooled), _as_wave)), blocks


def _as_wave(node: Node) -> Node | None:
    """Write a complex exponential as a damped cosine, and both parts of a response as one."""
    match node:
        case Call("ifelse", (_, Call("Im", imaginary), Call("Re", real))) if imaginary == real:
            return rewrite(real[0], _as_wave)
        case Call("exp", (exponent,)) if is_complex(exponent):
            terms = terms_of(exponent)
            wave = Call("cos", (summed(list(filter(is_complex, terms))),))
            decay = [term for term in terms if not is_complex(term)]
            return Call("*", (Call("exp", (summed(decay),)), wave)) if decay else wave
    return None


def summed(terms: list[Node]) -> Node:
    """The sum of one or more terms."""
    return terms[0] if len(terms) == 1 else Call("+", tuple(terms))


def negated(node: Node) -> Node:
    """Minus a node."""
    is_negative = isinstance(node, Call) and node.function == "-"
    return node.arguments[0] if isinstance(node, Call) and is_negative else Call("-", (node,))


def terms_of(node: Node) -> list[Node]:
    """The terms of a sum, through any brackets and signs."""
    match node:
        case Call("+", terms):
            return [part for term in terms for part in terms_of(term)]
        case Call("-", (Call("+" | "-") as inner,)):
            return list(map(negated, terms_of(inner)))
    return [node]


def factors_of(node: Node, sign: int = 1) -> list[tuple[Node, int]]:
    """The factors of a product, each with 1 if it multiplies and -1 if it divides."""
    match node:
        case Call("*" | "/" as operator, (left, right)):
            return factors_of(left, sign) + factors_of(right, sign if operator == "*" else -sign)
        case Call("-", (inner,)):
            return [(Number(-1.0), 1), *factors_of(inner, sign)]
    return [(node, sign)]
