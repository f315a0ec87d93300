"""The `serializable` decorator, and the registry of the classes that carry it."""

import dataclasses
import functools
import importlib
import pkgutil
import sys
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from bandit_lib.core.transaction import Transactional
from bandit_lib.core.types import FloatArray

PACKAGE = __name__.partition(".")[0]

type Sizes = Mapping[str, int]
"""The value of each named dimension."""
type Check = Callable[[Any, Sizes], None]


class Declaration(NamedTuple):
    """The arguments of `serializable`."""

    tag: str | None
    constraints: dict[str, str]
    keys: dict[str, str]
    check: Check | None


class Field(NamedTuple):
    """One saved attribute of a class."""

    attribute: str
    annotation: Any
    constraints: str


_DECLARATIONS: dict[type, Declaration] = {}
_CLASSES: dict[str, type] = {}


def serializable[T: type](
    tag: str | None = None,
    /,
    *,
    keys: dict[str, str] | None = None,
    check: Check | None = None,
    **constraints: str,
) -> Callable[[T], T]:
    """Declare that a dataclass, named tuple or agent is saved under ``tag``.

    Its fields are its annotated attributes, inherited ones included. A field's key in the
    file is its name without leading underscores. A base class omits ``tag``, and passes
    the other arguments on to its subclasses. Outside this package, nothing is declared.

    Parameters
    ----------
    keys
        The key of each attribute that has been renamed, as ``{attribute: key}``.
    check
        ``check(instance, sizes)`` raises ValueError if a loaded instance breaks an
        invariant that ``constraints`` cannot express.
    constraints
        For each key, terms separated by spaces. A dimension's name has one value
        throughout an agent; every policy has ``arms``, and ``d`` features.

        - ``heads p p``, ``3``, ``d+1``, ``*``: an array's shape, a sequence's length or
          an integer's value. ``d | d d`` allows either shape.
        - ``>0``, ``<=t``: bounds on the values. ``range(arms)``: integer indices.
        - ``d=q``, ``arms=1``, ``t=*``: what a dimension stands for inside a nested
          object. With ``*``, each object has its own value.
        - ``optional``: the value may be None, although the annotation omits that.
    """

    def register(cls: T) -> T:
        if cls.__module__.startswith(f"{PACKAGE}."):
            if tag is not None:
                if _CLASSES.get(tag, cls).__qualname__ != cls.__qualname__:
                    raise ValueError(f"tag {tag!r} already belongs to {_CLASSES[tag]}")
                _CLASSES[tag] = cls
            _DECLARATIONS[cls] = Declaration(tag, constraints, keys or {}, check)
        return cls

    return register


def require(condition: object, message: str) -> None:
    """Raise ValueError with ``message`` unless ``condition`` holds, in a ``check``."""
    if not condition:
        raise ValueError(message)


def require_indices(values: FloatArray, start: int, stop: int, name: str) -> None:
    """Raise ValueError unless the floats ``values`` are integers in a range."""
    is_valid = (values >= start) & (values < stop) & (values.round() == values)
    require(is_valid.all(), f"{name} must be integers >= {start} and < {stop}")


def get_tag(cls: type) -> str | None:
    """Return the tag of exactly this class, or None if it has none."""
    return _DECLARATIONS[cls].tag if cls in _DECLARATIONS else None


def get_declarations(cls: type) -> list[Declaration]:
    """Return the declarations of ``cls`` and of its bases, bases first."""
    return [_DECLARATIONS[c] for c in reversed(cls.__mro__) if c in _DECLARATIONS]


def get_fields(cls: type) -> dict[str, Field]:
    """Return the fields of the nearest declared class in ``cls.__mro__``, by key."""
    return _resolve_fields(next(c for c in cls.__mro__ if c in _DECLARATIONS))


@functools.cache
def _resolve_fields(cls: Any) -> dict[str, Field]:
    annotations, declarations = typing.get_type_hints(cls), get_declarations(cls)
    if dataclasses.is_dataclass(cls):
        attributes = [field.name for field in dataclasses.fields(cls)]
    elif issubclass(cls, Transactional):
        transient = {"_writes", *getattr(cls, "_transient", ())}
        attributes = [
            name
            for name, annotation in annotations.items()
            if name not in transient and typing.get_origin(annotation) is not ClassVar
        ]
    else:
        attributes = cls._fields
    keys = {name: key for each in declarations for name, key in each.keys.items()}
    fields = {}
    for attribute in attributes:
        key = keys.get(attribute, attribute.lstrip("_"))
        terms = " ".join(each.constraints.get(key, "") for each in declarations)
        fields[key] = Field(attribute, annotations[attribute], " ".join(terms.split()))
    if unknown := declarations[-1].constraints.keys() - fields.keys():
        raise TypeError(f"{cls.__name__} constrains unknown fields {sorted(unknown)}")
    return fields


def find_class(tag: str) -> type:
    """Return the class that has ``tag``, importing modules until one declares it."""
    if tag not in _CLASSES and not any(tag in _CLASSES for _ in _import_modules(tag)):
        raise ValueError(f"unknown tag {tag!r}")
    return _CLASSES[tag]


def find_all_classes() -> dict[str, type]:
    """Return every class that has a tag, by tag."""
    list(_import_modules())
    return dict(sorted(_CLASSES.items()))


def _import_modules(tag: str = "") -> Iterator[object]:
    """Import the package's modules one by one, those whose name is in ``tag`` first."""
    modules = pkgutil.walk_packages(sys.modules[PACKAGE].__path__, f"{PACKAGE}.")
    names = [module.name for module in modules]
    names.sort(key=lambda name: name.rpartition(".")[2] not in tag)
    return map(importlib.import_module, names)
