"""A function's arguments: checks the user's arrays against its parameters, and finds its sizes from them."""

from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from irtool.analysis.kernels import THREAD_AXES
from irtool.arith.analyzer import Analyzer
from irtool.arith.evaluate import NotEvaluable, evaluate
from irtool.diagnostics import Diagnostic, UsageError, count, suggest
from irtool.interp.numerics import Array, element_name, register_type
from irtool.ir.nodes import Buffer, Expr, For, Function, Var
from irtool.ir.traverse import bind_sizes, needed_scalars, walk
from irtool.ir.types import DType
from irtool.syntax.coercion import literal
from irtool.syntax.parameter_names import printed_names
from irtool.syntax.spelling import spell


class Arguments(NamedTuple):
    """`chosen` holds the scalars that were left open, and so were given a default."""

    scalars: dict[Var, float]
    arrays: dict[Buffer, Array]
    chosen: dict[str, float]


def shape_of(function: Function, buffer: Buffer, scalars: Mapping[Var, float]) -> tuple[int, ...]:
    try:
        shape = tuple(int(evaluate(size, scalars)) for size in buffer.shape)
    except NotEvaluable:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise Diagnostic("illegal", f"`{buffer.name}` has no valid shape at these sizes", function.span)
    return shape + (buffer.dtype.lanes,) * (buffer.dtype.lanes > 1)


def fill_layouts(function: Function, scalars: dict[Var, float]) -> None:
    """Give symbolic strides and offsets the values of a dense array."""
    for buffer in function.buffer_params:
        if all(size.uses <= scalars.keys() for size in buffer.shape):
            shape = shape_of(function, buffer, scalars)[: len(buffer.shape)]
            dense = [prod(shape[axis + 1 :]) for axis in range(len(buffer.strides))]
            for expr, value in zip(buffer.layout[len(shape) :], [*dense, 0], strict=False):
                if isinstance(expr, Var):
                    scalars.setdefault(expr, value)


def given_arguments(function: Function, given: Mapping[str, Array]) -> Arguments:
    """Match arrays with parameters by name, and take the symbolic sizes from their shapes."""
    params = {symbol.name: symbol for symbol in (*function.sizes, *function.params)}
    scalars: dict[Var, float] = {}
    arrays: dict[Buffer, Array] = {}
    aliases = printed_names(function)
    for key, array in given.items():
        if (name := aliases.get(key, key)) != key and name in given and not np.array_equal(array, given[name], True):
            raise Diagnostic("type", f"`{key}` is `{name}`, but the inputs hold two arrays for it", function.span)
        if name not in params:
            advice = suggest(name, params) or f"its parameters are {', '.join(param.name for param in function.params)}"
            if name.startswith("arr_"):
                advice += ": name each array, as in `numpy.savez(path, A=a)`"
            raise Diagnostic(
                "type",
                f"the inputs hold `{name}`, but `{function.name}` has no such parameter",
                function.span,
                help=advice,
            )
        param = params[name]
        converted = _converted(function, name, np.asarray(array), param.dtype)
        if isinstance(param, Buffer):
            arrays[param] = converted
        elif converted.size == 1:
            scalars[param] = converted.item()
        else:
            raise Diagnostic(
                "type", f"`{name}` is a scalar, but the inputs give it the shape {converted.shape}", function.span
            )

    dimensions = [pair for buffer, array in arrays.items() for pair in zip(buffer.shape, array.shape, strict=False)]
    for _ in function.sizes or (None,):
        for size, actual in sorted(dimensions, key=lambda pair: not isinstance(pair[0], Var)):
            _solve(function, size, actual, scalars)
    fill_layouts(function, scalars)
    for buffer, array in arrays.items():
        is_known = all(size.uses <= scalars.keys() for size in buffer.shape)
        wanted = shape_of(function, buffer, scalars) if is_known else f"({', '.join(map(spell, buffer.shape))})"
        if array.shape != wanted and (is_known or array.ndim != len(buffer.shape)):
            raise Diagnostic(
                "type", f"`{buffer.name}` has the shape {wanted}, but the inputs give {array.shape}", function.span
            )
    for var in needed_scalars(function):
        if var not in scalars:
            raise UsageError(f"the inputs do not say what `{var.name}` is: give it with -D {var.name}=VALUE")
    return Arguments(scalars, arrays, {})


def _solve(function: Function, size: Expr, actual: int, scalars: dict[Var, float]) -> None:
    """Learn the one unknown of a dimension such as `n` or `n * 2 + 1`."""
    unknown = [symbol for symbol in size.uses if symbol not in scalars]
    if len(unknown) == 1 and isinstance(var := unknown[0], Var):
        form = Analyzer(function).wrapped_form(size)
        if all(atom is var or var not in atom.uses for atom in form.terms) and var in form.terms:
            scalars[var] = int(actual - evaluate(size, {**scalars, var: 0})) // form.terms[var]


def _converted(function: Function, name: str, array: Array, dtype: DType) -> Array:
    """Convert an input to its parameter's type, if nothing is lost. bfloat16 travels as float32."""
    wanted = register_type(dtype)
    is_numeric = array.dtype.kind in "biuf"
    if is_numeric and dtype.is_int and dtype.bits < 8 and ((array < dtype.lowest) | (array > dtype.highest)).any():
        message = f"`{name}` is {dtype}, which holds only {dtype.lowest} to {dtype.highest}"
        raise Diagnostic("type", message, function.span, help="give an element in each byte, not packed")
    if is_numeric:
        with np.errstate(all="ignore"):
            converted = array.astype(wanted, copy=False)
            if converted is array:
                return array
            if np.array_equal(converted.astype(array.dtype), array, True) and np.array_equal(converted < 0, array < 0):
                return converted
    message = f"`{name}` is {dtype}, which cannot hold the inputs' {array.dtype} values exactly"
    raise Diagnostic("type", message, function.span, help=f'convert them first, with `.astype("{wanted}")`')


def sizes_of_blocks(function: Function) -> list[Var]:
    """Return the sizes that a block's shape depends on. Lowering needs their values."""
    extents = [stmt.stop.uses for stmt in walk(function.body) if isinstance(stmt, For) and stmt.thread in THREAD_AXES]
    return [var for var in needed_scalars(function) if any(var in each for each in extents)]


def with_block_sizes(function: Function, scalars: Mapping[Var, float]) -> Function:
    fixed = {var: literal(scalars[var], var.dtype, (0, 0)) for var in sizes_of_blocks(function)}
    return bind_sizes(function, fixed) if fixed else function


def require_written(function: Function, name: str, unwritten: Array) -> None:
    if unwritten.any():
        message = f"the output {element_name(name, unwritten)} is never written"
        label = f"{unwritten.sum():,} of its {count(unwritten.size, 'element')} got no value"
        advice = f"if that is intended, give `{name}` its starting values in the inputs"
        raise Diagnostic("uninitialized", message, function.span, label, help=advice)
