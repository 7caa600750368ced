"""Values for the scalars that a check is not given.

Sizes lie below the number of threads, on it, and above it and every tile, as far as the function and the time allow.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, cycle
from math import prod
from typing import Final

from irtool.analysis.effects import accesses_in
from irtool.analysis.index_parameters import index_params
from irtool.analysis.kernels import THREAD_AXES, is_bound, kernels
from irtool.arith.evaluate import NotEvaluable, evaluate
from irtool.check.dataflow import Dataflow
from irtool.diagnostics import UsageError
from irtool.ir import build
from irtool.ir.nodes import (
    Alloc,
    Assert,
    Axis,
    Body,
    Call,
    Const,
    Expr,
    For,
    Function,
    If,
    Let,
    Stmt,
    Store,
    Var,
    While,
)
from irtool.ir.traverse import operands, own_expressions, paths, reads_memory, subexpressions, walk
from irtool.runtime.arguments import Arguments, sizes_of_blocks
from irtool.runtime.drawing import default_scalars

_SMALL: Final = (3, 5, 7)
_MAX_VARIED: Final = 3
_MAX_MODES: Final = 6
_MAX_MOVE: Final = 4096  # how far a size may be raised to meet a condition
_MAX_WORK: Final = 1 << 22  # elements, or runs of one statement, that are worth it to get above the thread count
_MAX_LAUNCHES: Final = 40  # by loops on the host; each costs the simulator as much as many elements
_QUICK_WORK: Final = 1 << 18  # for a size that cannot get there anyway
_MAX_TILE: Final = 1 << 17
_DATA: Final = (-7, 40_003)  # for an integer that is only computed with; its square fits an int32

_Values = dict[Var, float]


class NoSizes(UsageError):
    """One function needs the user's own sizes."""


def block_size(function: Function) -> int:
    """Return the most threads that a block has, as far as that is constant."""
    shapes = [[build.int_value(kernel.extent(axis)) or 1 for axis in THREAD_AXES] for kernel in kernels(function.body)]
    return max(map(prod, shapes), default=1)


def _edges(function: Function) -> Iterator[tuple[str, int]]:
    """Yield each size that the host compares with a constant to choose a kernel, and that constant."""
    for stmt, above in paths(function.body):
        if isinstance(stmt, If) and not any(map(is_bound, above)) and any(map(is_bound, walk((stmt,)))):
            for edge in filter(None, map(build.int_value, operands(stmt.condition))):
                yield from ((each.name, edge) for each in stmt.condition.uses)


def _largest_tile(function: Function) -> int:
    """Return the largest constant that may be a chunk, a tile or a whole grid."""
    statements = walk(function.body)
    exprs = [each for stmt in statements if isinstance(stmt, (For, If)) for each in own_expressions(stmt)]
    exprs += [each for stmt in statements if isinstance(stmt, Alloc) for each in stmt.buffer.shape]
    exprs += [stmt.value for stmt in statements if isinstance(stmt, (Let, Axis)) and not reads_memory(stmt.value)]
    found = [build.int_value(each) or 0 for each in subexpressions(*exprs)]
    found += [
        prod(build.int_value(each.extent(axis)) or 1 for axis in each.bindings) for each in kernels(function.body)
    ]
    return max((each for each in found if each <= _MAX_TILE), default=0)


def _launch_loops(function: Function) -> Iterator[list[For]]:
    """Yield the host's loops around each kernel."""
    for stmt, above in paths(function.body):
        if is_bound(stmt) and not any(map(is_bound, above)):
            yield [loop for loop in above if isinstance(loop, For)]


def _with_each_axis_once(above: Body) -> Body:
    """A loop that binds an axis again shares its work out among the same threads."""
    return tuple({each.thread if isinstance(each, For) and is_bound(each) else each: each for each in above}.values())


def _value(expr: Expr, values: _Values, otherwise: float) -> float:
    try:
        return evaluate(expr, values)
    except NotEvaluable:
        return otherwise


class Sizes:
    """`small` is the first set to try. `free` are the integers of whose range no shape and no assertion tells."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.places = list(paths(function.body))
        self.lets = [stmt for stmt, _ in self.places if isinstance(stmt, Let) and stmt.var.dtype.is_int]
        self.nests = {_with_each_axis_once(above) for _, above in self.places}
        self.launch_loops: list[list[For]] = []
        start = default_scalars(function, cycle(_SMALL))
        self.open = [var for var in start.scalars if var.name in start.chosen]
        self.sizes = [var for var in self.open if var.dtype.is_int]
        self.of_blocks = sizes_of_blocks(function)
        needs = [build.binary(">", size, build.ZERO) for param in function.buffer_params for size in param.shape]
        needs += [
            stmt.condition
            for stmt, above in self.places
            if isinstance(stmt, Assert) and not any(isinstance(each, (If, While)) for each in above)
        ]
        self.needs = [each for each in needs if each.uses and each.uses <= set(self.open)]
        self.free = [var for var in self.sizes if not any(var in each.uses for each in self.needs)]
        self.wishes = [  # a scatter has room for all its indices to differ
            build.binary("<=", build.product(param.shape), extent)
            for param, use in index_params(function).items()
            for extent in use.extents
            if use.scatters and not use.accumulates
        ]
        small = self._fitted({var: start.scalars[var] for var in self.open})
        if small is None:
            options = " ".join(f"-D {var.name}=VALUE" for var in self.open)
            raise NoSizes(f"irtool found no sizes that suit the shapes and assertions: give them with {options}")
        self.values = small
        self.small = self._arguments(small)

    def _arguments(self, values: _Values) -> Arguments:
        return default_scalars(self.function, cycle(_SMALL), {var.name: value for var, value in values.items()})

    def _fitted(self, values: _Values) -> _Values | None:
        """Move sizes, upwards if that will do, until the function's conditions hold."""
        met: list[Expr] = []
        for condition in (*self.needs, *self.wishes):
            moves = (
                values | {var: values[var] + by}
                for by in chain(range(_MAX_MOVE), range(-1, -_MAX_MOVE, -1))
                for var in self.sizes
                if var in condition.uses and 0 < values[var] + by <= var.dtype.highest
            )
            others = (values | {var: 0} for var in self.open if var in condition.uses and var not in self.sizes)
            for moved in chain([values], moves, others):
                if all(_value(each, moved, 0) for each in (condition, *met)):
                    values, met = moved, [*met, condition]
                    break
            else:
                if condition in self.needs:
                    return None
        return values

    def _work(self, values: _Values) -> float:
        values = dict(values)
        for let in self.lets:
            with suppress(NotEvaluable):
                values[let.var] = evaluate(let.value, values)

        def iterations(loop: Stmt) -> float:
            """A `while` is taken to count up to the sizes in its test."""
            if isinstance(loop, While):
                return max([1, *(values[var] for var in self.sizes if var in loop.condition.uses)])
            return max(1, _value(loop.stop, values, 1)) if isinstance(loop, For) else 1

        runs = [prod(map(iterations, above)) for above in self.nests]
        elements = [prod(_value(size, values, 1) for size in param.shape) for param in self.function.buffer_params]
        return max([1, *runs, *elements])

    def _launches(self, values: _Values) -> float:
        return max([1, *(prod(_value(loop.stop, values, 1) for loop in loops) for loops in self.launch_loops)])

    def _affordable(self, wanted: dict[Var, int], threads: int) -> _Values:
        """Halve the wanted sizes until they take little more work than is unavoidable."""
        least, launches = 4 * self._work(self.values), max(_MAX_LAUNCHES, self._launches(self.values))
        while max(wanted.values()) > max(_SMALL):
            capped = {var: min(size, 32) if var in self.of_blocks else size for var, size in wanted.items()}
            budget = _MAX_WORK if max(wanted.values()) >= threads else _QUICK_WORK
            values = self._fitted(self.values | capped)
            if values and self._work(values) <= max(budget, least) and self._launches(values) <= launches:
                return values
            wanted = {var: size // 2 | 1 for var, size in wanted.items()}
        return self.values

    def _data(self) -> list[Var]:
        """Return the integers on which no address and no control flow depends."""
        if not self.free:
            return []
        flow, statements = Dataflow(self.function.body), [stmt for stmt, _ in self.places]
        steering = [index for each in accesses_in(statements) for index in each.indices]
        for stmt in statements:
            steering += () if isinstance(stmt, (Store, Let, Axis)) else own_expressions(stmt)
        direct = flow.sources(*steering)
        stored = [stmt.value for stmt in statements if isinstance(stmt, Store) and stmt.target.buffer in direct]
        steers = direct | flow.sources(*stored)
        return [var for var in self.free if var not in steers]

    def _modes(self) -> list[_Values]:
        """Return the values at which a free integer passes its test for a constant, or fails that for above 0."""
        found: list[_Values] = []
        for expr in subexpressions(*(each for stmt, _ in self.places for each in own_expressions(stmt))):
            match expr:
                case Call("==" | "!=", (Var() as var, Const(value))) | Call(
                    ">" | "<=", (Var() as var, Const(0 as value))
                ):
                    found += [{var: value}] * (var in self.free and value >= 0 and {var: value} not in found)
        return found[:_MAX_MODES]

    def sets(self, stages: list[Function], given: list[Function]) -> list[Arguments]:
        """Go below and above the stages' threads, past where they change kernels, and past the `given` ones' tiles."""
        self.launch_loops = [loops for stage in stages for loops in _launch_loops(stage)]
        threads, found = max([32, *map(block_size, stages)]), [self.values]
        for var in self.sizes[-_MAX_VARIED:]:
            found.append(self._affordable({var: max(2 * threads, int(self.values[var])) + 5}, threads))
        base = found[-1]
        if self.sizes:
            even = dict.fromkeys(self.sizes, 32 if len(self.sizes) <= _MAX_VARIED else 8) | {self.sizes[-1]: threads}
            found.append(self._affordable(even, threads))
        for name, edge in sorted({each for stage in stages for each in _edges(stage) if each[1] > max(_SMALL)}):
            found += [self._affordable({var: edge + 5}, threads) for var in self.sizes if var.name == name]
        data, tile = self._data(), max(map(_largest_tile, given)) if self.sizes else 0
        lengths = [var for var in self.sizes if var not in data][-_MAX_VARIED:]
        found += [self._affordable({var: 2 * tile + 5}, 0) for var in lengths if tile > threads]
        if len(lengths) > 1:
            found.append(self._affordable(dict(zip(lengths[-2:], (threads + 5, threads + 7), strict=True)), 1 << 30))
        flags: _Values = {var: 0 for var in self.open if var.dtype.is_bool}
        floats = {var: -base[var] / 2 for var in self.open if var.dtype.is_float}
        varied = [*(base | {var: 0} for var in flags), base | flags, base | floats]
        varied += [self.values | mode for mode in self._modes()]
        for value in _DATA if data else ():
            varied.append(self.values | {var: min(max(value, var.dtype.lowest), var.dtype.highest) for var in data})
        found += [values for values in varied if all(_value(each, values, 0) for each in self.needs)]
        return [self._arguments(values) for at, values in enumerate(found) if values not in found[:at]]

    def alternatives(self, arguments: Arguments) -> Iterator[Arguments]:
        """Yield the same with other values of the free integers: lower ones, then higher ones, and at last 0."""
        values = {var: arguments.scalars[var] for var in self.open}
        top = int(max((values[var] for var in self.free), default=0))
        for shift in range(1, top.bit_length()):
            yield self._arguments(values | {var: max(1, int(values[var]) >> shift) for var in self.free})
        for value in (16, 64, 0) if self.free else ():
            yield self._arguments(values | dict.fromkeys(self.free, value))
