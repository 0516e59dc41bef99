"""A fit as strict JSON, and back.

An object is written only if its class is a `Record`, which gives it a lasting name and says what is
kept of it. Reading builds nothing but records, so a file can run no code. The table of records is
in `storage/`, above the methods whose classes it names.
"""

from __future__ import annotations

import hashlib
import importlib
import json
import math
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from formulamodels.errors import ArgumentError, DataError, Error, FitError

FORMAT, VERSION = "formulamodels fit", 1
MAX_BYTES = 256 * 2**20
_MAX_NUMBERS = MAX_BYTES // 25  # a float takes up to 24 characters and a comma
_DTYPES = {"float": np.float64, "int": np.int64, "bool": np.bool_}


class Record(NamedTuple):
    """How the objects of one class are stored.

    `write` gives an object's fields, and `read` takes them as keywords. An object that `is_shared`
    is written once, however often it is used.
    """

    name: str
    kind: type
    write: Callable[[Any], dict[str, Any]]
    read: Callable[..., Any]
    is_shared: bool = False


RECORDS: dict[type, Record] = {}


def save(fit: Any, path: str | os.PathLike[str], functions: Mapping[str, Any] | None) -> None:
    """Write a fit. The file appears whole or not at all."""
    importlib.import_module("formulamodels.storage.api")  # which fills `RECORDS`
    path, writer = _checked_path(path).resolve(), _Writer(functions or {})
    content = {"fit": writer.write(fit), "shared": writer.shared}
    document = {"format": FORMAT, "version": VERSION, **content, "sha256": _checksum(content)}
    text = _laid_out(document).encode() + b"\n"
    if len(text) > MAX_BYTES:
        raise _too_large()
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        with open(Path(scratch, path.name), "wb") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def restore(path: str | os.PathLike[str], functions: Mapping[str, Any] | None) -> Any:
    """Read what `save` wrote, or say why that cannot be done."""
    path = _checked_path(path)
    if (size := path.stat().st_size) > MAX_BYTES:
        raise DataError(f"{path} is too large for a saved fit: the limit is {MAX_BYTES >> 20} MB.")
    with open(path, "rb") as file:
        text = file.read(size)
    try:
        document = json.loads(text)
        _check_header(path, document)
        content = {"fit": document["fit"], "shared": document["shared"]}
        if document["sha256"] != _checksum(content):
            raise DataError(f"{path} is damaged: it has been changed since it was saved.")
        return _Reader(functions or {}, content["shared"]).read(content["fit"])
    except Error:
        raise
    except Exception as error:  # whatever a record makes of values that are not its own
        raise DataError(f"{path} is damaged, or is not a saved fit ({error!r:.80}).") from error


def _checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"`path` must be the name of a file, not a {type(path).__name__}.")
    return Path(path)


def _check_header(path: Path, document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(f"{path} is not a saved fit.")
    if type(version := document["version"]) is not int or version < 1:
        raise DataError(f"{path} is damaged: it has no valid format version.")
    if version > VERSION:
        raise DataError(
            f"{path} has format version {version}, which is newer than the {VERSION} that this "
            "release reads. Upgrade formulamodels."
        )


def _checksum(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, allow_nan=False).encode()).hexdigest()


def _too_large() -> FitError:
    return FitError(f"This fit is too large to save: the limit is {MAX_BYTES >> 20} MB of JSON.")


def _laid_out(value: Any, margin: str = "") -> str:
    """Indented JSON, in which a list of plain values, or anything short, stands on one line."""
    inner = margin + " "
    if isinstance(value, dict) and value:
        parts = [f"{json.dumps(key)}: {_laid_out(each, inner)}" for key, each in value.items()]
    elif isinstance(value, list) and dict in map(type, value):
        parts = [_laid_out(each, inner) for each in value]
    else:
        return json.dumps(value, allow_nan=False)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    if sum(map(len, parts)) < 80 and not any("\n" in part for part in parts):
        return opening + ", ".join(parts) + closing
    return f"{opening}\n{inner}" + f",\n{inner}".join(parts) + f"\n{margin}{closing}"


class _Writer:
    """Turns objects into JSON's values. An object of JSON with a "type" is a record."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.names = {id(body): head for head, body in functions.items() if callable(body)}
        self.shared: list[Any] = []
        self.places: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id its own
        self.numbers = 0

    def write(self, value: Any) -> Any:
        if id(value) in self.names:
            return {"type": "Python function", "name": self.names[id(value)]}
        if record := RECORDS.get(type(value)):
            return self._record(record, value)
        match value:
            case np.generic():
                return self.write(value.item())
            case float() if not math.isfinite(value):
                return {"type": "number", "value": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                return self._array(value)
            case tuple() | list():
                return [self.write(each) for each in value]
            case dict() if all(isinstance(key, str) and key != "type" for key in value):
                return {key: self.write(each) for key, each in value.items()}
            case dict():
                return {"type": "pairs", "pairs": self.write(list(value.items()))}
        raise FitError(f"This fit cannot be saved, because it holds a {type(value).__name__}.")

    def _record(self, record: Record, value: Any) -> dict[str, Any]:
        if id(value) not in self.places:
            fields = {name: self.write(each) for name, each in record.write(value).items()}
            if not record.is_shared:
                return {"type": record.name, **fields}
            self.places[id(value)] = len(self.shared), value
            self.shared.append({"type": record.name, **fields})
        return {"type": "shared", "place": self.places[id(value)][0]}

    def _array(self, array: Any) -> dict[str, Any]:
        """The order in memory is kept, since the last digit of a matrix product depends on it."""
        self.numbers += array.size
        if self.numbers > _MAX_NUMBERS:
            raise _too_large()
        of = re.sub(r"^u|\d", "", array.dtype.name)
        order = "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"
        values = array.ravel(order).tolist()
        if not np.isfinite(array).all():
            values = [each if math.isfinite(each) else str(each) for each in values]
        return {
            "type": "array",
            "of": of,
            "shape": [*array.shape],
            "order": order,
            "values": values,
        }


class _Reader:
    """The inverse of `_Writer`, but that each list comes back as a tuple."""

    def __init__(self, functions: Mapping[str, Any], shared: list[Any]) -> None:
        self.functions = functions
        self.shared: list[Any] = []
        self.readers: dict[str, Callable[..., Any]] = {
            **{record.name: record.read for record in RECORDS.values()},
            "number": lambda value: float(value),
            "pairs": lambda pairs: dict(pairs),
            "shared": lambda place: self.shared[place],
            "Python function": self._function,
        }
        for each in shared:  # each may use those before it
            self.shared.append(self.read(each))

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.read, value))
        if not isinstance(value, dict):
            return value
        if value.get("type") == "array":
            numbers: Any = np.array(value["values"], _DTYPES[value["of"]])
            return numbers.reshape(value["shape"], order=value["order"])
        fields = {name: self.read(each) for name, each in value.items()}
        return self.readers[fields.pop("type")](**fields) if "type" in fields else fields

    def _function(self, name: str) -> Any:
        if not callable(function := self.functions.get(name)):
            raise ArgumentError(
                f"The fit uses the Python function `{name}`, and a file holds no code. Pass it "
                f"again, with functions={{{name!r}: ...}}."
            )
        return function
