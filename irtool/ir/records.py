"""Declares classes of plain fields, as `dataclass(slots=True)` does, but at less cost to each start."""

from dataclasses import MISSING, Field, field
from typing import Any, TypeVar, cast, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def record(cls: type[_T]) -> type[_T]:
    """Of `field`, only `default_factory` is known. Instances compare by identity."""
    names, members = tuple(cls.__annotations__), dict(vars(cls))
    defaults: dict[str, Any] = {name: members.pop(name) for name in names if name in members}
    made = {name: each.default_factory for name, each in defaults.items() if isinstance(each, Field)}
    values = (f"new_{name}() if {name} is MISSING else {name}" if name in made else name for name in names)
    body = "".join(f"\n self.{name} = {value}" for name, value in zip(names, values, strict=True))
    scope: dict[str, Any] = {"MISSING": MISSING} | {f"new_{name}": factory for name, factory in made.items()}
    exec(f"def __init__(self, {', '.join(names)}):{body}", scope)
    scope["__init__"].__defaults__ = tuple(MISSING if name in made else each for name, each in defaults.items())
    members = {name: each for name, each in members.items() if name not in ("__dict__", "__weakref__")}
    members |= {"__init__": scope["__init__"], "__slots__": names, "__match_args__": names}
    return cast("type[_T]", type(cls.__name__, cls.__bases__, members))


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def node(cls: type[_T]) -> type[_T]:
    """Declare a record that the type checker holds frozen. Freezing it at run time would triple its cost."""
    return record(cls)
