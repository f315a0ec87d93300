"""Building objects from an untrusted state tree.

The first pass checks fields, types, dtypes and shapes, and reads no array's data. The
second reads the arrays, checks bounds and invariants, and constructs the objects.
"""

import functools
import reprlib
import typing
from collections.abc import Callable
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union

import numpy as np

from bandit_lib.core.append_only import AppendOnlyArray
from bandit_lib.core.transaction import Transactional
from bandit_lib.core.types import BoolArray, FloatArray, IntArray, RandomState
from bandit_lib.persistence.codec import FunctionReference, StoredArray
from bandit_lib.persistence.constraints import (
    Constraints,
    Dimensions,
    parse_constraints,
)
from bandit_lib.persistence.declaration import find_class, get_declarations, get_fields
from bandit_lib.persistence.records import Record, create_instance

type Builder = Callable[[], Any]

DTYPES: dict[Any, Any] = {
    FloatArray: np.float64,
    IntArray: np.int64,
    BoolArray: np.bool_,
    RandomState: np.uint64,
    AppendOnlyArray: np.float64,  # or int64, if it holds indices
}
_ARRAY_TYPES = np.ndarray, StoredArray, AppendOnlyArray


def build_agent(tree: Any, get_function: Callable[[str], Any]) -> Any:
    """Return the agent that ``tree`` describes, or raise ValueError.

    ``get_function`` returns the user's function for the name of an argument.
    """
    if not _matches(tree, Transactional):
        raise ValueError("it holds no policy or learner")
    validator = _Validator(get_function)
    build = validator.visit_record(tree, Dimensions(), tree.tag)
    for check_shape in validator.shape_checks:
        check_shape()
    return build()


@functools.cache
def list_alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union, with type aliases other than `DTYPES` expanded."""
    if isinstance(annotation, TypeAliasType) and annotation not in DTYPES:
        return list_alternatives(annotation.__value__)
    if typing.get_origin(annotation) is Union:
        return [t for a in typing.get_args(annotation) for t in list_alternatives(a)]
    return [NoneType if annotation is None else annotation]


def _matches(node: Any, annotation: Any) -> bool:
    """Return True if ``node`` has the outermost type of ``annotation``."""
    origin = typing.get_origin(annotation) or annotation
    if annotation is Any:
        return True
    if annotation in DTYPES:
        return isinstance(node, _ARRAY_TYPES)
    if origin is Literal:
        return any(type(node) is type(a) and node == a for a in annotation.__args__)
    if isinstance(node, FunctionReference):
        return origin is Callable
    if not isinstance(node, Record):
        return type(node) is origin or (type(node) is int and origin is float)
    cls = find_class(node.tag)
    if typing.is_protocol(origin):
        members = {*dir(cls), *(field.attribute for field in get_fields(cls).values())}
        return typing.get_protocol_members(origin) <= members
    return origin is not tuple and issubclass(cls, origin)


class _Validator:
    """Each ``visit`` method is the first pass over a node, and returns the second."""

    def __init__(self, get_function: Callable[[str], Any]) -> None:
        self.get_function = get_function
        self.shape_checks: list[Callable[[], None]] = []

    def visit(
        self,
        node: Any,
        annotation: Any,
        rules: Constraints,
        sizes: Dimensions,
        path: str,
    ) -> Builder:
        alternatives = list_alternatives(annotation) + [NoneType] * rules.is_optional
        expected = next((a for a in alternatives if _matches(node, a)), None)
        if expected is None:
            found = node.tag if isinstance(node, Record) else reprlib.repr(node)
            raise ValueError(f"{path} must have type {annotation}, but is {found}")
        if isinstance(node, Record):
            nested = (
                Dimensions() if expected is Any else sizes.with_aliases(rules.aliases)
            )
            return self.visit_record(node, nested, path)
        if isinstance(node, FunctionReference):
            return functools.partial(self.get_function, node.name)
        if isinstance(node, _ARRAY_TYPES):
            return self.visit_array(node, expected, rules, sizes, path)
        if isinstance(node, tuple | list | dict):
            return self.visit_container(node, expected, rules, sizes, path)
        if node is None:
            return NoneType
        if expected is int:
            self.match_shape((node,), rules, sizes, path)

        def build_scalar() -> Any:
            sizes.check_bounds(node, rules, path)
            return float(node) if expected is float else node

        return build_scalar

    def visit_record(self, record: Record, sizes: Dimensions, path: str) -> Builder:
        cls = find_class(record.tag)
        fields, builders = get_fields(cls), {}
        if record.fields.keys() != fields.keys():
            raise ValueError(
                f"{path} lacks the fields {sorted(fields.keys() - record.fields.keys())} "
                f"and has the unknown fields {sorted(record.fields.keys() - fields.keys())}"
            )
        for key, (attribute, annotation, terms) in fields.items():
            node, rules = record.fields[key], parse_constraints(terms)
            builders[attribute] = self.visit(
                node, annotation, rules, sizes, f"{path}/{key}"
            )
        for name, node in record.attributes.items():
            if name in builders or hasattr(cls, name):
                raise ValueError(f"{path} may not override the attribute {name!r}")
            builders[name] = self.visit(
                node, Any, Constraints(), sizes, f"{path}/{name}"
            )

        def build_record() -> Any:
            instance = create_instance(
                cls, {k: build() for k, build in builders.items()}
            )
            for declaration in get_declarations(cls):
                if declaration.check:
                    declaration.check(instance, sizes)
            return instance

        return build_record

    def visit_array(
        self,
        node: Any,
        annotation: Any,
        rules: Constraints,
        sizes: Dimensions,
        path: str,
    ) -> Builder:
        source = node.array if isinstance(node, AppendOnlyArray) else node
        dtype = np.dtype(
            np.int64 if rules.is_index else DTYPES.get(annotation, source.dtype)
        )
        if annotation is not Any and source.dtype.newbyteorder("=") != dtype:
            raise ValueError(f"{path} must have dtype {dtype}, but has {source.dtype}")
        self.match_shape(source.shape, rules, sizes, path)

        def build_array() -> Any:
            array = np.asarray(source, dtype, order="C")  # as compiled code assumes
            sizes.check_bounds(array, rules, path)
            return AppendOnlyArray(array) if annotation is AppendOnlyArray else array

        return build_array

    def visit_container(
        self,
        node: Any,
        annotation: Any,
        rules: Constraints,
        sizes: Dimensions,
        path: str,
    ) -> Builder:
        self.match_shape((len(node),), rules, sizes, path)
        arguments, items = typing.get_args(annotation), node
        if isinstance(node, dict):
            items = node.items()
            arguments = (tuple.__class_getitem__(arguments or (Any, Any)),)
        if not isinstance(node, tuple) or not arguments or arguments[-1] is ...:
            arguments = (arguments[:1] or (Any,)) * len(node)
        if len(arguments) != len(node):
            raise ValueError(
                f"{path} must have {len(arguments)} items, not {len(node)}"
            )
        if set(arguments) == {Any} and set(map(type, items)) <= {str, int}:
            return lambda: node  # such as a million arm names
        item_rules = rules._replace(shapes=(), is_optional=False)
        builders = [
            self.visit(item, argument, item_rules, sizes, path)
            for item, argument in zip(items, arguments, strict=True)
        ]
        return lambda: type(node)(build() for build in builders)

    def match_shape(
        self, shape: tuple[int, ...], rules: Constraints, sizes: Dimensions, path: str
    ) -> None:
        """Bind the names in the declared shape, and check it once all names are bound."""
        if not rules.shapes:
            return
        candidates = [each for each in rules.shapes if len(each) == len(shape)]
        if not candidates:
            raise ValueError(f"{path} has size {shape}, with the wrong number of axes")
        if len(candidates) == 1:
            for expression, size in zip(candidates[0], shape, strict=True):
                sizes.bind(expression, size)
        self.shape_checks.append(lambda: sizes.check_shape(shape, rules, path))
