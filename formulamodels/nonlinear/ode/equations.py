"""Sort the parts of a system by how often they change, and find its switches.

- An *input* is a largest part with columns alone. NumPy works it out once, for each experiment,
  dose or observation.
- A *coefficient* is a largest part of a derivative that has parameters and is constant in time. It
  is worked out once for an integration.
- A *signal* is `previous(column)` or `linear(column)`: a straight line between two knots.
- A *switch* is a comparison that is linear in time, such as `time > lag`. The integrator steps onto
  it, and knows how the parameters move it.
- A *staircase* is any other function of time and columns that jumps, such as `time %% 24 < 12`.
  Its jumps are found beforehand.

Each of these is replaced by a name with a backtick, which no user's name can have.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from enum import Flag, auto
from typing import NamedTuple

from formulamodels.formula.evaluation import constant_value
from formulamodels.formula.functions import JUMPS, ROUNDINGS, is_python
from formulamodels.formula.system import State
from formulamodels.formula.tree import Call, Name, Node, Number, names_in, walk

TIME = Name("`time")
SIGNALS = ("previous", "linear")
_ZERO, _ONE = Number(0.0), Number(1.0)


class Uses(Flag):
    """What stands in an expression."""

    NOTHING = 0
    COLUMN = auto()
    PARAMETER = auto()
    HELD = auto()  # a signal that is constant between its knots
    TIME = auto()  # or a signal that is not
    STATE = auto()


class Numbered(dict[Node, Name]):
    """Gives equal expressions one name, in the order in which they are met."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __missing__(self, node: Node) -> Name:
        return self.setdefault(node, Name(f"`{self.kind}{len(self)}", node.place))


class Dose(NamedTuple):
    """An `amount` that is added to the state of this number, with its own `inputs`."""

    state: int
    amount: Node
    inputs: Numbered


def is_signal(node: Node) -> bool:
    """Whether this is `previous(column)` or `linear(column)`."""
    return isinstance(node, Call) and node.function in SIGNALS


def line_of(signal: Name) -> tuple[Name, Name, Name]:
    """The names of a signal's value at its last knot, of its slope, and of that knot's time."""
    return signal, Name(f"{signal.name} slope"), Name(f"{signal.name} knot")


class Equations:
    """A system's right sides in terms of the states, the parameters and the names above.

    `switches` gives, for the time of each, the name of whether it has happened. `dynamics` are
    all the expressions through which parameters act on the states.
    """

    def __init__(
        self,
        states: Sequence[State],
        responses: Sequence[Node],
        parameters: Sequence[str],
        time: str,
    ) -> None:
        self.states, self.parameters = tuple(states), tuple(parameters)
        self._uses: dict[Node, Uses] = {Name(time): Uses.TIME}
        self._uses |= {Name(name): Uses.PARAMETER for name in parameters}
        self._uses |= {Name(state.name): Uses.STATE for state in states}
        self.covariates, self.row_inputs = Numbered("covariate"), Numbered("input")
        self.coefficients, self.switches = Numbered("coefficient"), Numbered("switch")
        self.signals, self.staircases = Numbered("signal"), Numbered("staircase")

        self.slopes = [self._in_slope(state.derivative) for state in states]
        self.initials = [self._initial(state) for state in states]
        self.doses: list[Dose] = []
        for number, state in enumerate(states):
            for amount in state.increments:
                self.doses.append(self._dose(number, amount))
        self.responses = [self._with_inputs(right, self.row_inputs) for right in responses]
        self.dynamics = [*self.coefficients, *self.switches, *self.initials]
        self.dynamics += [dose.amount for dose in self.doses]

    def uses(self, node: Node) -> Uses:
        """What stands in an expression as it was written."""
        if (known := self._uses.get(node)) is not None:
            return known
        if not isinstance(node, Call):
            return Uses.COLUMN if isinstance(node, Name) else Uses.NOTHING
        if is_python(node):
            raise node.place.error(
                "A Python function cannot be used with differential equations, which are compiled. "
                "Give `functions` its formula as text."
            )
        uses = functools.reduce(Uses.__or__, map(self.uses, node.arguments))
        if node.function in SIGNALS:
            if uses != Uses.COLUMN:
                raise node.place.error(f"`{node.function}` takes a column other than the time.")
            uses = Uses.HELD if node.function == "previous" else Uses.TIME
        return self._uses.setdefault(node, uses)

    def _dose(self, state: int, amount: Node) -> Dose:
        if Uses.COLUMN not in self.uses(amount):
            name = self.states[state].name
            raise amount.place.error(
                f"A dose needs a column, whose rows say when `{name}` gets it. A name that is not "
                "in the data's header is read as a parameter."
            )
        inputs = Numbered(f"dose{len(self.doses)} input")
        return Dose(state, self._with_inputs(amount, inputs), inputs)

    def _initial(self, state: State) -> Node:
        if Uses.STATE in self.uses(state.initial):
            raise state.initial.place.error(
                "An initial value can use columns and parameters, but not a state."
            )
        return self._with_inputs(state.initial, self.covariates)

    def _with_inputs(self, node: Node, inputs: Numbered) -> Node:
        """Name the inputs and signals of an expression that is worked out at single moments."""
        uses = self.uses(node)
        if uses == Uses.NOTHING and (value := constant_value(node)) is not None:
            return Number(value, node.place)
        is_timed = uses in Uses.COLUMN | Uses.TIME and inputs is not self.covariates
        if uses == Uses.COLUMN or (is_timed and not any(map(is_signal, walk(node)))):
            return inputs[node]
        if not isinstance(node, Call):
            return TIME if uses == Uses.TIME else node
        if node.function in SIGNALS:
            level, slope, knot = line_of(self.signals[node])
            line = _sum(level, Call("*", (slope, _sum(TIME, _minus(knot)))))
            return level if node.function == "previous" else line
        if node.function in ROUNDINGS and uses & (Uses.PARAMETER | Uses.STATE):
            raise node.place.error(f"`{node.function}` cannot take a parameter or a state.")
        parts = tuple(self._with_inputs(part, inputs) for part in node.arguments)
        return Call(node.function, parts, node.place)

    def _in_slope(self, node: Node) -> Node:
        """Name the coefficients, switches and staircases of a derivative too."""
        uses = self.uses(node)
        is_constant = uses in Uses.COLUMN | Uses.PARAMETER
        if is_constant or not isinstance(node, Call) or node.function in SIGNALS:
            plain = self._with_inputs(node, self.covariates)
            return self.coefficients[plain] if Uses.PARAMETER in uses else plain
        if node.function == "%%":  # a sawtooth is a line less a staircase
            (value, period), steps = node.arguments, Call("%/%", node.arguments, node.place)
            return self._in_slope(_sum(value, _minus(Call("*", (period, steps)))))
        if (simpler := self._as_switch(node)) is not None:
            return simpler
        if node.function == "+" and (line := self._line(node)):
            self._switch_at(line)  # a narrow pulse around this moment is then not stepped over
        is_moving = bool(uses & (Uses.TIME | Uses.STATE))
        if node.function in ROUNDINGS or (node.function in JUMPS and is_moving):
            if uses & (Uses.PARAMETER | Uses.STATE):
                cause = "a state" if Uses.STATE in uses else "a parameter"
                raise node.place.error(
                    f"The rate jumps at a moment that depends on {cause}, and the standard errors "
                    "would not allow for that. Compare the time itself, as in `time > lag`, or use "
                    "`pmax` or `pmin`, which do not jump, or a smooth step such as `plogis`."
                )
            for part in node.arguments:  # the steps of those within show where to look for its own
                self._in_slope(part)
            return self.staircases[self._with_inputs(node, self.covariates)]
        return Call(node.function, tuple(map(self._in_slope, node.arguments)), node.place)

    def _as_switch(self, call: Call) -> Node | None:
        """A comparison or a kink that is linear in time, in terms of whether it has happened."""
        function, first, last = call.function, call.arguments[0], call.arguments[-1]
        if function in ("abs", "sign"):
            last = _ZERO
        elif function not in (*JUMPS, "pmin", "pmax"):
            return None
        if (line := self._line(_sum(first, _minus(last)))) is None:
            return None
        if function in ("==", "!="):
            raise call.place.error(
                "A single moment has no effect on a rate. Write a dose as `A += dose`."
            )
        rising = self._in_slope(Call(">=", (line[0], _ZERO)))
        is_above = Call("==", (self._switch_at(line), rising))
        if function in ("abs", "sign"):
            size = self._in_slope(first) if function == "abs" else _ONE
            above, below = size, _minus(size)
        elif function in ("pmin", "pmax"):
            above, below = self._in_slope(first), self._in_slope(last)
        else:
            above, below = _ONE, _ZERO
        if function in ("<", "<=", "pmin"):
            above, below = below, above
        return Call("ifelse", (is_above, above, below), call.place)

    def _switch_at(self, line: tuple[Node, Node]) -> Name:
        """The name of whether a line in time has crossed zero."""
        slope, intercept = line
        moment = Call("/", (_minus(intercept), slope))
        return self.switches[self._with_inputs(moment, self.covariates)]

    def _line(self, node: Node) -> tuple[Node, Node] | None:
        """The slope and the intercept of an expression that is linear in time, or else None."""
        is_constant = [self.uses(part) in Uses.COLUMN | Uses.PARAMETER for part in _parts(node)]
        match node:
            case _ if all(is_constant):
                return _ZERO, node
            case Name() if self.uses(node) == Uses.TIME:
                return _ONE, _ZERO
            case Call("+" | "-" as function, terms):
                lines = [line for term in terms if (line := self._line(term))]
                slopes, intercepts = (tuple(line[k] for line in lines) for k in (0, 1))
                if len(lines) == len(terms):
                    return Call(function, slopes), Call(function, intercepts)
            case Call("*", (factor, other)) if is_constant[0]:
                return self._line(Call("*", (other, factor)))
            case Call("*" | "/" as function, (other, factor)) if is_constant[1]:
                if line := self._line(other):
                    return Call(function, (line[0], factor)), Call(function, (line[1], factor))
        return None

    def parameters_in(self, *nodes: Node) -> set[str]:
        """The parameters that stand in some expressions."""
        return names_in(*nodes).keys() & self.parameters


def _parts(node: Node) -> tuple[Node, ...]:
    return node.arguments if isinstance(node, Call) and not is_signal(node) else (node,)


def _sum(*terms: Node) -> Node:
    return Call("+", terms)


def _minus(node: Node) -> Node:
    return Call("-", (node,))
