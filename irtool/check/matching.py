"""Gives a stage the source's arguments. Another compiler may have renamed its parameters, or flattened them."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from irtool.diagnostics import Diagnostic, UsageError
from irtool.interp.numerics import register_type
from irtool.ir.nodes import Buffer, Function, Var
from irtool.ir.traverse import needed_scalars
from irtool.runtime.arguments import given_arguments, shape_of


class Match(NamedTuple):
    """For each buffer of the source, the stage's own, with its shape."""

    scalars: dict[Var, float]
    params: dict[Buffer, tuple[Buffer, tuple[int, ...]]]


def match_arguments(source: Function, scalars: Mapping[Var, float], stage: Function) -> Match:
    """Parameters go by name if the stage has all of the source's names, and otherwise by position."""

    def refusal(message: str) -> Diagnostic:
        return Diagnostic("type", message, stage.span, help="a stage must take the same parameters as its source")

    ours, theirs = source.buffer_params, stage.buffer_params
    by_name = {name: param for param in theirs for name in (param.name.removesuffix("_ptr"), param.name)}
    if all(param.name in by_name for param in ours):
        theirs = [by_name[param.name] for param in ours]
    elif len(ours) != len(theirs):
        raise refusal(f"this takes {len(theirs)} buffers, and the source takes {len(ours)}")
    shapes = {param: shape_of(source, param, scalars) for param in ours}

    known = {var.name: value for var, value in scalars.items()}
    own_scalars = [[each for each in function.params if isinstance(each, Var)] for function in (source, stage)]
    if len(own_scalars[0]) == len(own_scalars[1]):
        known = {new.name: scalars[old] for old, new in zip(*own_scalars, strict=True) if old in scalars} | known
    given = {
        var.name: np.array(known[var.name], register_type(var.dtype))
        for var in (*stage.sizes, *own_scalars[1])
        if var.name in known
    }
    for param, other in zip(ours, theirs, strict=True):
        if param.dtype.scalar is not other.dtype.scalar:
            raise refusal(f"`{other.name}` is {other.dtype} here, but {param.dtype} in the source")
        if any(size.uses for size in other.layout) and len(other.shape) == len(param.shape):
            given[other.name] = np.broadcast_to(np.zeros((), register_type(other.dtype)), shapes[param])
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
