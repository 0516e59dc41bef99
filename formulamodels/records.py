"""Frozen dataclasses for the few records that every fit makes on its way down the layers."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Fields = TypeVar("Fields")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(fields: type[Fields]) -> type[Fields]:
    """A dataclass that only mypy keeps frozen: Python's own check takes a tenth of a small fit."""
    return dataclass(slots=True, eq=False)(fields)
