"""Evaluates expressions, and makes loads and stores, for many threads at once."""

from dataclasses import dataclass, field
from typing import Final

import numpy as np

from irtool.diagnostics import Span
from irtool.ir.nodes import Access, Buffer, Call, Const, Expr, Var
from irtool.ir.operation import operator
from irtool.ir.types import FLOAT32, UINT32, UINT64
from irtool.sim import numerics, warps
from irtool.sim.addresses import Address
from irtool.sim.budget import Budget
from irtool.sim.findings import Findings
from irtool.sim.memory import Memory
from irtool.sim.numerics import Array
from irtool.sim.poison import UNWRITTEN, Poisons
from irtool.sim.races import RaceDetector, Shadow, Touch
from irtool.sim.tally import Tally
from irtool.sim.threads import Threads, Values, worst
from irtool.target.devices import Target

_PLAIN: Final = {"+": np.add, "-": np.subtract, "*": np.multiply}


@dataclass
class World:
    """What lasts for a whole run."""

    target: Target
    parameters: set[Buffer]
    memories: dict[Buffer, Memory] = field(default_factory=dict)
    variables: dict[Var, Values] = field(default_factory=dict)
    poisons: Poisons = field(default_factory=Poisons)
    findings: Findings = field(default_factory=Findings)
    splits_loads: bool = False
    """Whether the code is TVM's, whose generator loads a vector lane by lane unless it is surely aligned."""
    watchers: set[object] = field(default_factory=set)
    changes: int = 0
    """Counts the stores that change memory, as long as there are `watchers`."""
    constants: dict[Const, Values] = field(default_factory=dict)
    tally: Tally | None = None
    budget: Budget = field(default_factory=Budget)


class Evaluator:
    def __init__(self, world: World, races: RaceDetector | None) -> None:
        self.world = world
        self.races = races
        self.poisons = world.poisons
        self.span: Span | None = None
        """Where the statement that is running stands."""
        self.others_have_left = False
        """Whether the threads that are not running this statement have nothing more to do."""
        self.is_interleaved = False
        """Whether other threads are elsewhere in the kernel, and will need their variables again."""

    def bind(self, var: Var, values: Values, threads: Threads) -> None:
        variables = self.world.variables
        new = Values(threads.spread(values.data), None if values.poison is None else threads.spread(values.poison))
        if self.is_interleaved and (old := variables.get(var)) and old.data.shape[-1] in (1, threads.grid.size):
            is_own = np.zeros(threads.grid.size, np.bool_)
            is_own[threads.ids] = True
            poisons = (np.uint32(0) if each.poison is None else each.poison for each in (new, old))
            is_clean = new.poison is None and old.poison is None
            new = Values(np.where(is_own, new.data, old.data), None if is_clean else np.where(is_own, *poisons))
        variables[var] = new

    def defined(self, expr: Expr, threads: Threads, what: str) -> Array:
        """Evaluate an expression that must not be poison."""
        return self.poisons.forbid(self.evaluate(expr, threads), threads, self.span, what)

    def evaluate(self, expr: Expr, threads: Threads) -> Values:
        if type(expr) is Var:
            data, poison = self.world.variables[expr]
            return Values(threads.pick(data), None if poison is None else threads.pick(poison))
        if type(expr) is Const:
            if expr not in self.world.constants:
                self.world.constants[expr] = Values(numerics.from_scalar(expr.value, expr.dtype))
            return self.world.constants[expr]
        if type(expr) is Access:
            return self.load(expr, threads)
        assert type(expr) is Call
        if (plain := _PLAIN.get(expr.op)) and (expr.dtype.is_int or expr.dtype is FLOAT32):  # by far the most
            (a, a_poison), (b, b_poison) = self.evaluate(expr.args[0], threads), self.evaluate(expr.args[1], threads)
            return Values(plain(a, b), a_poison if b_poison is None else worst(a_poison, b_poison))
        if expr.op in ("and", "or", "if_then_else") and expr.args[0].dtype.lanes == 1:
            return self._lazily(expr, threads)
        return self._call(expr, [self.evaluate(arg, threads) for arg in expr.args], threads)

    def _call(self, call: Call, args: list[Values], threads: Threads) -> Values:
        op, dtype = call.op, call.dtype
        if operator(op).is_collective:
            if not args:
                return Values(
                    numerics.convert(warps.active_mask(threads), UINT32 if threads.grid.warp_size == 32 else UINT64)
                )
            if self.world.tally:
                self.world.tally.event("shuffles", threads)
            return warps.warp_call(call, args, threads, self.others_have_left, self.poisons, self.span)
        data, poison = [arg.data for arg in args], worst(*[arg.poison for arg in args])
        match op:
            case "select" | "if_then_else":
                if poison is not None:
                    then, otherwise = (np.uint32(0) if arg.poison is None else arg.poison for arg in args[1:])
                    poison = worst(args[0].poison, np.where(data[0], then, otherwise))
                return Values(np.where(*data), poison)
            case "cast":
                return Values(numerics.convert(data[0], dtype), poison)
            case "reinterpret":
                bits = np.ascontiguousarray(numerics.to_memory(data[0], call.args[0].dtype))
                return Values(numerics.from_memory(bits.view(numerics.memory_type(dtype)), dtype), poison)
            case "broadcast":
                return Values(np.broadcast_to(data[0], (dtype.lanes, data[0].size)), poison)
            case "ramp":
                return Values(data[0] + data[1] * np.arange(dtype.lanes, dtype=data[0].dtype)[:, None], poison)
            case "concat":
                poisons = [np.zeros(1, np.uint32) if arg.poison is None else arg.poison for arg in args]
                shapes = [(arg.dtype.lanes, threads.count) for arg in call.args]
                return Values(*(np.concatenate(list(map(np.broadcast_to, rows, shapes))) for rows in (data, poisons)))
            case "pick":
                rows = data[1][0] if dtype.lanes == 1 else np.concatenate(data[1:])
                return Values(data[0][rows], None if poison is None else poison[rows])
            case "/" | "//" | "%" | "truncmod" if not dtype.is_float:
                poison = worst(poison, self.poisons.mark(data[1] == 0, self.span, "this divides an integer by zero"))
        return Values(numerics.operate(op, data, dtype), poison)

    def _lazily(self, call: Call, threads: Threads) -> Values:
        """Evaluate each side only in the threads that take it. Where the test is poison, so is the result."""
        test, doubt = self.evaluate(call.args[0], threads)
        sides: list[Expr | None] = [*call.args[1:], None] if call.op != "or" else [None, call.args[1]]
        chosen = [test, ~test] if doubt is None else [test & (doubt == 0), ~test & (doubt == 0)]
        for side, where in zip(sides, chosen, strict=False):
            if where.all():
                return self.evaluate(side, threads) if side else Values(test)
        shape = (call.dtype.lanes, threads.count)[call.dtype.lanes == 1 :]
        data, poison = np.zeros(shape, numerics.register_type(call.dtype)), np.zeros(shape, np.uint32)
        for side, where in zip(sides, map(threads.each, chosen), strict=False):
            if where.any():
                values = self.evaluate(side, threads.where(where)) if side else Values(np.array([call.op == "or"]))
                data[..., where] = values.data
                poison[..., where] = 0 if values.poison is None else values.poison
        return Values(data, worst(poison if poison.any() else None, doubt))

    # Memory

    def address(self, access: Access, threads: Threads, verb: str) -> Address:
        def integer(expr: Expr) -> Array:
            values = self.evaluate(expr, threads)
            data = (
                values.data if values.poison is None else self.poisons.forbid(values, threads, self.span, "an address")
            )
            return data.astype(np.int64, copy=False)

        world = self.world
        address = Address(
            access, world.memories[access.buffer.storage], threads, integer, verb, access.span or self.span
        )
        if address.fault:
            world.findings.add(address.fault, int(address.outside.sum()))
        elif address.offsets.ndim > 1 and (
            found := address.misalignment(access, world.splits_loads and verb == "reads")
        ):
            world.findings.add(*found)
        elif world.tally:
            world.tally.access(access, address)
        return address

    def load(self, access: Access, threads: Threads) -> Values:
        """A load that is at fault gives some value, and no poison, so that it causes no second report."""
        address = self.address(access, threads, "reads")
        if address.fault:
            shape = (access.dtype.lanes, threads.count)[access.dtype.lanes == 1 :]
            data = np.zeros(shape, numerics.register_type(access.dtype))
            if (inside := threads.where(~address.outside)).count:
                data[..., ~address.outside] = self.load(access, inside).data
            return Values(data)
        memory, elements = address.memory, address.elements
        poison = memory.poison_at(elements, access.dtype)
        if self.races and memory.shadow and self.races.read(_touch(address, memory.shadow, access)[0]) is not None:
            poison = None
        if poison is not None:
            cause = f"this reads an element of `{access.buffer.name}` that has not been written"
            poison = worst(poison, self.poisons.mark(poison == UNWRITTEN, address.span, cause))
        return Values(memory.load(elements, access.dtype), poison)

    def store(self, target: Access, values: Values, threads: Threads) -> None:
        world, address, dtype = self.world, self.address(target, threads, "writes"), target.dtype
        if address.fault:
            if (inside := threads.where(kept := ~address.outside)).count:
                poison = None if values.poison is None else threads.each(values.poison)[..., kept]
                self.store(target, Values(threads.each(values.data)[..., kept], poison), inside)
            return
        memory, elements, storage = address.memory, address.elements, target.buffer.storage
        if values.poison is not None and storage in world.parameters:
            if found := self.poisons.fault(values, threads, address.span, f"the output `{storage.name}`"):
                world.findings.add(found, int(np.count_nonzero(threads.each(values.poison))))
            values = Values(values.data)
        if not (world.watchers or (self.races and memory.shadow)):
            memory.store(elements, dtype, *values)
            return
        before, was_poison = memory.bits(elements, dtype), memory.poison_at(elements, dtype)
        memory.store(elements, dtype, *values)
        data = values.data.astype(numerics.register_type(dtype), copy=False)  # a mask of 64 lanes is wider
        own = np.ascontiguousarray(numerics.to_memory(data, dtype)).view(before.dtype)
        changes = (own != before) if was_poison is None else (own != before) | (was_poison != 0)
        world.changes += bool(world.watchers and changes.any())
        if self.races and memory.shadow:
            touch, flags = _touch(address, memory.shadow, target, changes, own == memory.bits(elements, dtype))
            self.races.write(touch, *flags)


def _touch(address: Address, shadow: Shadow, access: Access, *flags: Array) -> tuple[Touch, list[Array]]:
    """Return an access, and flags of its elements, as the race detector takes them."""
    assert not isinstance(address.elements, slice)
    units = address.memory.units(address.elements, access.dtype)
    touch = Touch(shadow, units.ravel(), _across(units, address.threads.ids), address.span, address.name)
    return touch, [_across(units, each) for each in flags]


def _across(units: Array, values: Array) -> Array:
    """Return a value for each unit, flat."""
    return values.ravel() if values.size == units.size else np.broadcast_to(values, units.shape).ravel()
