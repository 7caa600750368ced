"""Looks passes up by name, and parses `--passes`.

A pass is the function in the module of its name. Its keyword-only parameters are its options, and the module's
docstring is its manual.
"""

import re
from collections.abc import Callable, Container, Mapping, Set
from importlib import import_module
from inspect import cleandoc
from textwrap import dedent
from typing import Any, Final, NamedTuple, TypeVar, get_args

from irtool.diagnostics import UsageError, suggest
from irtool.ir.nodes import Function
from irtool.target.devices import CPU, Target

FRONT_ENDS: Final = {
    "legalize-accesses": "legalize-accesses",
    "lower-jumps": "lower-jumps",
    "lower-async-tiles": "lower-async-tiles",
    "resolve-pointers": "resolve-pointers",
    "lower-warp-memory": "lower-warp-memory",
    "lower-async-scopes": "lower-async-scopes",
    "schedule-reductions": "schedule-reductions",
    "realize-composite-reduce": "realize-composite-reduce",
    "infer-layouts": "lower-tile-ops",
    "lower-tile-ops": "lower-tile-ops",
    "lower-shared-barrier": "lower-shared-barrier",
}
"""Each is run only on a function that has work for the pass beside it."""
DEFAULT_CHAIN: Final = (
    *FRONT_ENDS,
    "trim-threads",
    "lower-cross-thread-reduction",
    "lower-init-block",
    "lower-blocks",
    "lift-thread-binding",
    "simplify",
    "privatize-buffers",
    "compact-buffers",
    "hoist-divisions",
    "lower-thread-allreduce",
    "insert-barriers",
    "peel-loops",
    "flatten-buffers",
    "vectorize-loops",
    "serialize-threads",
)
GPU_ONLY: Final = ("schedule-reductions", "privatize-buffers", "hoist-divisions", "peel-loops", "vectorize-loops")
CPU_ONLY: Final = ("serialize-threads",)

_STEP: Final = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")
_BOOLEANS: Final = {"true": True, "1": True, "false": False, "0": False}


class Option(NamedTuple):
    default: bool | int
    help: str


class Pass(NamedTuple):
    name: str
    run: Callable[..., Function]
    manual: str
    is_loaded: bool = False
    """Whether it is the user's own."""

    @property
    def summary(self) -> str:
        return self.manual.partition("\n")[0]

    @property
    def options(self) -> dict[str, Option]:
        defaults = self.run.__kwdefaults__ or {}
        helps = {key: get_args(self.run.__annotations__.get(key))[1:] for key in defaults}
        return {key: Option(default, "".join(helps[key])) for key, default in defaults.items()}

    @property
    def prose(self) -> tuple[str, str]:
        """The manual's text before its example, and after it."""
        before, _, rest = self.manual.partition("Before:\n")
        return before.strip(), rest.partition("After:\n")[2].partition("\n\n")[2].strip()

    def example(self, label: str) -> str:
        """Return the manual's "Before" or "After" text."""
        found = re.search(rf"^{label}:\n((?:    .*\n)*)", self.manual, re.MULTILINE)
        return dedent(found[1]) if found else ""


class Step(NamedTuple):
    """A pass with its options chosen. `is_default` says that it was asked for only as a part of the chain."""

    what: Pass
    options: Mapping[str, Any]
    is_default: bool = False

    def suits(self, target: Target) -> bool:
        return not self.is_default or _is_for(self.what.name, target)

    def __call__(self, function: Function, target: Target) -> Function:
        return self.what.run(function, target, **self.options)

    def __str__(self) -> str:
        options = ",".join(f"{key}={str(value).lower()}" for key, value in self.options.items())
        return f"{self.what.name}{{{options}}}" if options else self.what.name


_Run = TypeVar("_Run", bound=Callable[..., Function])
_defined: dict[str, Pass] = {}


def _folded(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def define_pass(run: _Run) -> _Run:
    """Add a pass under the name of its function, with dashes for underscores."""
    name = run.__name__.replace("_", "-")
    if _folded(name) in map(_folded, (*DEFAULT_CHAIN, "default", "none")):
        raise UsageError(f"irtool has a pass named `{name}` already")
    _defined[name] = Pass(name, run, cleandoc(run.__doc__ or "") + "\n", True)
    return run


def pass_names() -> list[str]:
    return [*DEFAULT_CHAIN, *_defined]


def find_pass(name: str) -> Pass:
    for known in pass_names():
        if _folded(known) == _folded(name):
            if known in _defined:
                return _defined[known]
            identifier = known.replace("-", "_")
            module = import_module(f"irtool.passes.{identifier}")
            return Pass(known, getattr(module, identifier), module.__doc__ or "")
    raise UsageError(f"unknown pass `{name}`: {suggest(name, pass_names()) or '`irtool passes` lists them'}")


def _is_for(name: str, target: Target) -> bool:
    return name not in (GPU_ONLY if target == CPU else CPU_ONLY)


def parse_passes(text: str, targets: Set[Target], pending: Container[str] = FRONT_ENDS) -> list[Step]:
    """Read `a,b{key=value},c`, in which `default` is the whole chain for the targets and `none` is no pass.

    The chain has only the front ends whose work is `pending`, unless a pass of the user's may make more.
    """
    chain = [name for name in DEFAULT_CHAIN if any(_is_for(name, target) for target in targets)]
    steps, at = list[Step](), 0
    while at < len(text) or not at:
        match = _STEP.match(text, at)
        if match is None:
            raise UsageError(f"cannot read the passes `{text}`: write them as `a,b{{key=value}},c`")
        name, options, at = match[1], match[2], match.end()
        if name.lower() in ("default", "none") and not options:
            is_open = any(step.what.is_loaded for step in steps)
            needed = [each for each in chain if is_open or each not in FRONT_ENDS or FRONT_ENDS[each] in pending]
            steps += [Step(find_pass(each), {}, True) for each in (needed if name.lower() == "default" else ())]
        else:
            what = find_pass(name)
            steps.append(Step(what, dict(_option(what, each) for each in (options or "").split(",") if each.strip())))
    return steps


def _option(what: Pass, text: str) -> tuple[str, bool | int]:
    key, _, value = (part.strip() for part in text.partition("="))
    if key not in what.options:
        raise UsageError(f"{what.name} has no option `{key}`: it has {', '.join(what.options) or 'none'}")
    if not isinstance(what.options[key].default, bool):
        if not re.fullmatch(r"-?\d{1,18}", value):
            raise UsageError(f"the option `{key}` of {what.name} must be an integer")
        return key, int(value)
    if value.lower() not in _BOOLEANS:
        raise UsageError(f"the option `{key}` of {what.name} must be true or false")
    return key, _BOOLEANS[value.lower()]
