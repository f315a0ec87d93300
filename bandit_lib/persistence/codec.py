"""Converting a state tree to JSON and arrays, and back."""

import enum
import functools
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandit_lib.core.append_only import AppendOnlyArray
from bandit_lib.core.limits import MAX_BYTES
from bandit_lib.persistence.records import Record, convert_to_record

MAX_DEPTH = 64
MAX_HEADER_BYTES = 512


@dataclass(frozen=True)
class FunctionReference:
    """A function of the user's, which is passed to `load` as the argument ``name``."""

    name: str


class StoredArray:
    """An archive entry with a valid header. `numpy.asarray` reads its data."""

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self._archive, self._entry = archive, entry
        with archive.open(entry) as file:
            if np.lib.format.read_magic(file) != (1, 0):
                raise ValueError(f"{entry.filename} must have .npy version 1.0")
            header = np.lib.format.read_array_header_1_0(file, MAX_HEADER_BYTES)
            byte_count = entry.file_size - file.tell()
        self.shape, _, self.dtype = header
        if self.dtype.hasobject or not self.dtype.itemsize:
            raise ValueError(f"{entry.filename} has the unsupported dtype {self.dtype}")
        if math.prod(self.shape) * self.dtype.itemsize != byte_count:
            raise ValueError(
                f"{entry.filename} has {byte_count:,} bytes of data, but its header "
                f"gives shape {self.shape} and dtype {self.dtype}"
            )
        if byte_count > MAX_BYTES:
            raise ValueError(f"{entry.filename} exceeds {MAX_BYTES:,} bytes")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self._archive.open(self._entry) as file:  # the last read verifies the CRC
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False), dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"array{self.shape}"


def encode(value: Any, key: str, arrays: list[np.ndarray]) -> Any:
    """Return the value of the field ``key`` as JSON, and append its arrays to ``arrays``."""
    if isinstance(value, enum.Enum) and value == value.value:
        value = value.value
    value = value.item() if isinstance(value, np.generic) else convert_to_record(value)
    cls = type(value)
    if cls is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or cls in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | AppendOnlyArray):
        arrays.append(value.array if isinstance(value, AppendOnlyArray) else value)
        return {"array": len(arrays) - 1}
    if cls in (list, tuple):
        return {cls.__name__: [encode(item, key, arrays) for item in value]}
    if cls is dict:
        return {"dict": [encode(pair, key, arrays) for pair in value.items()]}
    if cls is Record:
        fields, attributes = (
            {name: encode(item, name, arrays) for name, item in items.items()}
            for items in (value.fields, value.attributes)
        )
        node = {"tag": value.tag, "state": fields}
        return node | {"attributes": attributes} if attributes else node
    if callable(value) and key != "names":
        return {"function": key}
    raise TypeError(
        f"cannot save {value!r}: a file holds this library's classes, and names that "
        "are strings, numbers or tuples of them. Use pickle for anything else"
    )


def decode(node: Any, take_array: Callable[[int], Any], depth: int = 0) -> Any:
    """Return the state tree of a JSON value, in any format version."""
    if not isinstance(node, dict | list):
        return node
    if depth > MAX_DEPTH:
        raise ValueError(f"values are nested more than {MAX_DEPTH} deep")
    decode_child = functools.partial(decode, take_array=take_array, depth=depth + 1)
    match node:
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"array": int(index)} | {"rows": int(index)}:
            return take_array(index)
        case {"list": list(items)}:
            return list(map(decode_child, items))
        case {"tuple": list(items)}:
            return tuple(map(decode_child, items))
        case {"dict": list(pairs)}:
            return dict(map(decode_child, pairs))
        case {"function": str(name)}:
            return FunctionReference(name)
        case {"tag": str(tag), "state": dict(state)} | {
            "class": str(tag),
            "state": dict(state),
        }:
            fields, attributes = (
                {name: decode_child(item) for name, item in items.items()}
                for items in (state, dict(node).get("attributes", {}))
            )
            return Record(tag, fields, attributes)
    raise ValueError(f"the manifest has a JSON {type(node).__name__} of unknown form")
