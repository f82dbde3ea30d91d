"""Dataclasses that cost little to define.

`dataclasses.dataclass` compiles up to six methods for each class, which came to a quarter of a short run. Here it only
collects the fields. `__init__` is compiled when it is first needed, and the other methods are ordinary functions.

`fields` and `replace` work as ever, but a standard frozen dataclass cannot extend one of these. So public classes,
which a connector may extend, are standard ones.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, field, fields
from functools import partial
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def dataclass(cls: type[T], /) -> type[T]: ...
@overload
def dataclass(
    *, frozen: bool = False, eq: bool = True, repr: bool = True, kw_only: bool = False
) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(field,))
def dataclass(cls: Any = None, /, **options: bool) -> Any:
    """Make a class a dataclass. The options mean what they do in the standard library."""
    return _define(cls, **options) if cls else partial(_define, **options)


def _define(cls: Any, frozen: bool = False, eq: bool = True, repr: bool = True, kw_only: bool = False) -> Any:
    # For a class with no docstring, the standard library would work out its signature.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
    methods: dict[str, object] = {"__init__": _DeferredInit(cls)}
    if repr:
        methods["__repr__"] = _repr
    if eq:
        methods |= _comparisons(cls, frozen)
    if frozen:
        methods |= {name: _refusing(cls, name) for name in ("__setattr__", "__delattr__")}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


class _DeferredInit:
    """Stands for `__init__` until that is first looked up. Threads that come at once may each compile it."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._cls.__init__ = method = _compile_init(self._cls)
        return method.__get__(instance, owner)


def _compile_init(cls: type) -> Any:
    positional, keywords, body = ["self"], ["*"], []
    scope: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    for each in fields(cls):
        name = parameter = value = each.name
        if not each.init:
            raise TypeError(f"{cls.__name__}.{name} has init=False, which needs a standard dataclass.")
        if each.default is not MISSING:
            scope[f"_default_{name}"] = each.default
            parameter = f"{name}=_default_{name}"
        elif each.default_factory is not MISSING:
            scope[f"_make_{name}"] = each.default_factory
            parameter, value = f"{name}=_MISSING", f"_make_{name}() if {name} is _MISSING else {name}"
        (keywords if each.kw_only else positional).append(parameter)
        body.append(f"_set(self, {name!r}, {value})")
    if hasattr(cls, "__post_init__"):
        body.append("self.__post_init__()")
    parameters = positional + keywords if len(keywords) > 1 else positional
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(body) or 'pass'}", scope)
    scope["__init__"].__qualname__ = f"{cls.__qualname__}.__init__"
    return scope["__init__"]


def _comparisons(cls: type, frozen: bool) -> dict[str, object]:
    names = [each.name for each in fields(cls) if each.compare]
    # Of one name, attrgetter gives no tuple, and only in a tuple does a NaN equal itself.
    values: Callable[[object], tuple[object, ...]] = (
        attrgetter(*names) if len(names) > 1 else lambda self: tuple(getattr(self, name) for name in names)
    )

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    return {"__eq__": equals, "__hash__": (lambda self: hash(values(self))) if frozen else None}


@recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refusing(cls: Any, method: str) -> Callable[..., None]:
    """Return a frozen class's `__setattr__` or `__delattr__`. A plain subclass may have attributes of its own."""

    def change(self: Any, name: str, *value: object) -> None:
        if type(self) is cls or any(each.name == name for each in fields(cls)):
            raise FrozenInstanceError(f"cannot change the field {name!r}")
        getattr(super(cls, self), method)(name, *value)

    return change
