"""Pairs a stage's parameters with the source's. Another compiler may have renamed, reordered or flattened them."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Final, NamedTuple, TypeVar

import numpy as np

from irtool.arith.evaluate import NotEvaluable, evaluate
from irtool.diagnostics import Diagnostic, Span, UsageError
from irtool.interp.numerics import register_type
from irtool.ir.nodes import Buffer, Function, Var
from irtool.ir.traverse import needed_scalars
from irtool.runtime.arguments import given_arguments, shape_of

_P = TypeVar("_P", bound=Var | Buffer)
_PREFIX: Final = "(?:var_|p_)"
_SUFFIX: Final = r"(?:_\d+|_handle|_ptr)"


class Match(NamedTuple):
    """For each buffer of the source, the stage's own, with its shape."""

    scalars: dict[Var, float]
    params: dict[Buffer, tuple[Buffer, tuple[int, ...]]]


def match_arguments(source: Function, scalars: Mapping[Var, float], stage: Function) -> Match:
    def refusal(message: str) -> Diagnostic:
        return Diagnostic("type", message, stage.span, help="a stage must take the same parameters as its source")

    old_scalars, new_scalars = ([var for var in each.params if isinstance(var, Var)] for each in (source, stage))
    variables = _by_name(source.scalars, stage.scalars)
    variables |= _by_type(old_scalars, new_scalars, variables, {}, stage.span)
    # Shapes are compared at unrelated sizes, so that the pairing does not depend on those of one run.
    sizes: dict[Var, float] = {old: 1009 + 100 * at**2 for at, old in enumerate(source.scalars)}
    sizes |= {new: sizes[old] for old, new in variables.items()}
    ours, buffers = source.buffer_params, _by_name(source.buffer_params, stage.buffer_params)
    buffers |= _by_type(ours, stage.buffer_params, buffers, sizes, stage.span)
    if len(buffers) < len(ours):
        raise refusal(f"this takes {len(stage.buffer_params)} buffers, and the source takes {len(ours)}")
    theirs, shapes = [buffers[param] for param in ours], {param: shape_of(source, param, scalars) for param in ours}

    given = {
        new.name: np.array(scalars[old], register_type(new.dtype)) for old, new in variables.items() if old in scalars
    }
    for param, other in zip(ours, theirs, strict=True):
        if not _holds(other, param):
            raise refusal(f"`{other.name}` is {other.dtype} here, but {param.dtype} in the source")
        is_flat = len(other.layout) == 1 and other.shape[0] in stage.sizes and other.shape[0] not in variables.values()
        if any(size.uses for size in other.layout) and (is_flat or len(other.shape) == len(param.shape)):
            shape = (prod(shapes[param]),) if is_flat else shapes[param]
            given[other.name] = np.broadcast_to(np.zeros((), register_type(other.dtype)), shape)
    in_layouts = {var for param in theirs for size in param.layout for var in size.uses}
    for var in needed_scalars(stage):
        if var in stage.sizes and var not in in_layouts and var.name not in given:  # as TVM prints a free variable
            raise Diagnostic("illegal", f"`{var.name}` is used here, but nothing gives it a value", stage.span)
    try:
        values = given_arguments(stage, given).scalars
    except UsageError as error:
        raise refusal(str(error).replace("the inputs do", "the source does")) from None

    params = {param: (other, shape_of(stage, other, values)) for param, other in zip(ours, theirs, strict=True)}
    for param, (other, shape) in params.items():
        if prod(shape) != prod(shapes[param]):
            raise refusal(f"`{other.name}` has the shape {shape} here, but {shapes[param]} in the source")
    return Match(values, params)


def _holds(new: Var | Buffer, old: Var | Buffer) -> bool:
    """A kernel that is split from its host takes booleans as bytes."""
    return new.dtype.scalar is old.dtype.scalar or (old.dtype.is_bool and new.dtype.name == "int8")


def _unique_pairs(ours: Sequence[_P], theirs: Sequence[_P], *tests: Callable[[_P, _P], bool]) -> dict[_P, _P]:
    """By each test in turn, pair the stage's parameters that have one candidate left, and no rival for it."""
    pairs: dict[_P, _P] = {}
    for test in tests:
        while True:
            claims: dict[_P, list[_P]] = {}
            for new in (new for new in theirs if new not in pairs.values()):
                if len(candidates := [old for old in ours if old not in pairs and test(old, new)]) == 1:
                    claims.setdefault(candidates[0], []).append(new)
            if not (found := {old: rivals[0] for old, rivals in claims.items() if len(rivals) == 1}):
                break
            pairs |= found
    return pairs


def _by_name(ours: Sequence[_P], theirs: Sequence[_P]) -> dict[_P, _P]:
    """An equal name does not come first: `X` and `X_1` may have become `X_1` and `X_1_1`."""
    return _unique_pairs(
        ours,
        theirs,
        lambda old, new: bool(re.fullmatch(f"{_PREFIX}?{re.escape(old.name)}{_SUFFIX}?", new.name)),
        lambda old, new: old.name == new.name,
        lambda old, new: len({re.sub(f"^{_PREFIX}+|{_SUFFIX}+$", "", each.name) for each in (old, new)}) == 1,
    )


def _by_type(
    ours: Sequence[_P], theirs: Sequence[_P], paired: Mapping[_P, _P], sizes: Mapping[Var, float], span: Span | None
) -> dict[_P, _P]:
    """Pair what is not yet `paired`: by type and shape, and then by position, unless some parameter has moved."""

    def shape(param: _P) -> list[float] | None:
        try:
            extents = param.shape if isinstance(param, Buffer) else ()
            return [*(evaluate(extent, sizes) for extent in extents), param.dtype.lanes]
        except NotEvaluable:
            return None

    def fits(old: _P, new: _P, measure: Callable[[list[float]], object] = prod) -> bool:
        a, b = shape(old), shape(new)
        return _holds(new, old) and (not a or not b or measure(a) == measure(b))

    def unpaired() -> tuple[list[_P], list[_P]]:
        return [old for old in ours if old not in pairs], [new for new in theirs if new not in pairs.values()]

    pairs = dict(paired)
    if len(unpaired()[0]) != len(unpaired()[1]):
        return pairs
    pairs |= _unique_pairs(*unpaired(), partial(fits, measure=tuple), fits)
    olds, news = unpaired()
    in_order = dict(zip(olds, news, strict=True))
    has_moved = [(pairs | in_order)[old] for old in ours] != list(theirs)
    for new in news if has_moved or not all(map(fits, olds, news)) else ():
        if len(names := [f"`{old.name}`" for old in olds if fits(old, new)]) > 1:
            message = f"the pairing of parameters is ambiguous: `{new.name}` may be the source's {' or '.join(names)}"
            raise Diagnostic("type", message, span, help="give it the name that it has in the source")
    return pairs | in_order
