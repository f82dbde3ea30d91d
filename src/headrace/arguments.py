"""Guards the functions of the Python API: their arguments are checked, and only a HeadraceError leaves them."""

import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import wraps
from numbers import Integral
from types import NoneType, UnionType
from typing import (
    Any,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    runtime_checkable,
)

from headrace.errors import Code, ProjectError, diagnosed
from headrace.synonyms import suggest_word

P = ParamSpec("P")
T = TypeVar("T")


@runtime_checkable
class ArrowStream(Protocol):
    """A table with Arrow's C stream interface, such as a frame of Polars or pandas."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


_WORDS = {str: "text", int: "a whole number", bool: "True or False", NoneType: "None"}
_WORDS |= {ArrowStream: "an Arrow table or reader, or a Polars or pandas DataFrame"}


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Check each call's arguments against the annotations of `function`."""
    signature = inspect.signature(function)
    name = function.__qualname__.removesuffix(".__init__")
    known = [key for key in signature.parameters if key != "self"]
    usage = f"It takes: {', '.join(known) or 'no argument'}."

    @wraps(function)
    def guarded(*arguments: P.args, **keywords: P.kwargs) -> T:
        with diagnosed():
            try:
                given = signature.bind(*arguments, **keywords).arguments
            except TypeError as error:
                meant = [suggest_word(key, known) for key in keywords if key not in known]
                hint = " ".join([*(found for found in meant[:1] if not found.startswith(("Choose", "There"))), usage])
                raise ProjectError(Code.USAGE, f"{name}() cannot be called so: {error}.", hint) from None
            for key, annotation in get_type_hints(function).items():
                if key in given:
                    is_many = signature.parameters[key].kind == inspect.Parameter.VAR_POSITIONAL
                    for value in given[key] if is_many else [given[key]]:
                        if is_many and isinstance(value, list | tuple | set):
                            message = f"'{key}' of {name}() cannot be this {type(value).__name__}."
                            raise ProjectError(Code.USAGE, message, f"Give each as an argument, as in {name}(*{key}).")
                        _check(f"'{key}' of {name}()", value, annotation)
            return function(*arguments, **keywords)

    return guarded


def several(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return an argument that may be one text, a list of texts or None as a tuple."""
    return () if given is None else (given,) if isinstance(given, str) else tuple(given)


def _check(what: str, value: object, annotation: Any) -> None:
    if not _fits(value, annotation):
        message = f"{what} cannot be this {type(value).__name__}."
        raise ProjectError(Code.USAGE, message, f"Give {_described(annotation)}.")
    if any(re.search("[\0\ud800-\udfff]", text) for text in _texts(value)):
        raise ProjectError(Code.USAGE, f"{what} holds a NUL, or is not valid Unicode.", "Give plain text.")


def _fits(value: object, annotation: Any) -> bool:
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return any(_fits(value, choice) for choice in inner)
    if origin is Literal:
        return isinstance(value, str) and value in inner
    if origin is Sequence:
        if isinstance(value, Iterator):
            # Looking at its items would use them up.
            return True
        is_listed = isinstance(value, Collection) and not isinstance(value, Mapping)
        return is_listed and all(_fits(item, inner[0]) for item in value)  # type: ignore[attr-defined]
    if origin is int:
        return isinstance(value, Integral) and not isinstance(value, bool)
    if origin is bool:
        return value is None or (isinstance(value, int) and value in (0, 1))
    return isinstance(value, origin)


def _described(annotation: Any) -> str:
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(map(_described, inner))
    if origin is Literal:
        return " or ".join(map(repr, inner))
    return f"a list of {_described(inner[0])}" if origin is Sequence else _WORDS.get(origin, f"a {origin.__name__}")


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, os.PathLike):
        yield os.fsencode(value).decode(errors="replace")
    elif isinstance(value, list | tuple | Mapping):
        yield from (item for item in (value.values() if isinstance(value, Mapping) else value) if isinstance(item, str))
