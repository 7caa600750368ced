"""Seeded random tile programs. Each comes as its text, its inputs, and the outputs that NumPy computes for it."""

from random import Random

import numpy as np
from helpers import indent, kernel, whole_numbers

SIZES = (1, 2, 3, 4, 7, 8, 16, 24, 32, 33, 64, 96, 100, 128, 200)
BLOCKS = ((1,), (7,), (32,), (48,), (64,), (96,), (97,), (128,), (128,), (256,), (32, 2), (8, 3, 2))
KINDS = {
    "sum": np.add,
    "abssum": np.add,
    "max": np.maximum,
    "absmax": np.maximum,
    "min": np.minimum,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}


def _region(name, slices):
    return f"{name}[{', '.join(f'{each.start}:{each.stop}' for each in slices) or '()'}]"


class Program:
    """Writes statements, and does the same to arrays."""

    def __init__(self, random, threads, prefix=""):
        self.random, self.threads, self.prefix = random, threads, prefix
        self.dtype = random.choice(("int32", "int32", "int64", "uint8", "int16", "uint32", "float32", "float64"))
        self.tiles, self.allocations, self.lines, self.params, self.inputs, self.expected = {}, [], [], {}, {}, {}

    def tile(self, values, layout=""):
        name = f"{self.prefix}t{len(self.tiles)}"
        scope = "local.fragment" if layout or self.random.random() < 0.8 else "shared.dyn"
        self.allocations.append(f'{name} = T.alloc_buffer({values.shape}, "{values.dtype}", scope="{scope}"{layout})')
        self.tiles[name] = np.array(values)
        return name

    def param(self, shape, dtype, values=None):
        name = f"{self.prefix}G{len(self.params)}"
        self.params[name] = (shape, str(dtype))
        self.inputs |= {} if values is None else {name: values}
        return name

    def shape(self):
        while True:
            shape = tuple(self.random.choice(SIZES) for _ in range(self.random.choice((1, 2, 2, 2, 3))))
            if np.prod(shape) <= min(4096, 64 * self.threads):
                return shape

    def part(self, shape):
        if self.random.random() < 0.7:
            return tuple(slice(0, size) for size in shape)
        return tuple(slice(*sorted(self.random.sample(range(size + 1), 2))) for size in shape)

    def layout(self, shape):
        """Share a power of two of the threads out among digits, in any order."""
        room, thread, slot = self.threads & -self.threads, [], []
        digits = [(at, stride) for at, size in enumerate(shape) for stride in (1, 2, 4, 8, 16, 32) if stride < size]
        taken = self.random.sample(digits, min(len(digits), room.bit_length() - 1, 4))
        for place, (at, stride) in enumerate(taken):
            thread.append(f"{'ijk'[at]} // {stride} % 2 * {1 << place}")
        slot = "0"
        for at, size in enumerate(shape):
            rest = "ijk"[at]
            for stride in sorted((stride for axis, stride in taken if axis == at), reverse=True):
                rest, size = (
                    f"(({rest}) // {2 * stride} * {stride} + ({rest}) % {stride})",
                    -(-size // (2 * stride)) * stride,
                )
            slot = f"({slot}) * {size} + {rest}"
        return f", layout=T.Fragment(lambda {', '.join('ijk'[: len(shape)])}: ({' + '.join(thread) or 0}, {slot}))"

    def load(self, may_have_layout=False):
        """A tile may hang over the end of its input."""
        shape = self.shape()
        whole = tuple(max(1, size + self.random.choice((0, 0, 0, 4, -1))) for size in shape)
        given = whole_numbers(whole, self.dtype, self.random.randrange(99), -5, 5)
        values, inside = (
            np.zeros(shape, self.dtype),
            tuple(slice(0, min(pair)) for pair in zip(shape, whole, strict=True)),
        )
        values[inside] = given[inside]
        name = self.tile(
            values,
            self.layout(shape) if may_have_layout and self.threads % 16 == 0 and self.random.random() < 0.25 else "",
        )
        self.lines.append(
            f"T.copy({_region(self.param(whole, self.dtype, given), [slice(0, n) for n in shape])}, {name})"
        )

    def pick(self):
        name = self.random.choice([name for name, values in self.tiles.items() if values.ndim])
        return name, self.tiles[name]

    def is_small(self, values):
        return values.dtype.kind != "f" or np.abs(values).sum() < 1 << 20

    def reduce(self):
        name, values = self.pick()
        part, axis = self.part(values.shape), self.random.randrange(values.ndim)
        kinds = [kind for kind in KINDS if values.dtype.kind != "f" or not kind.startswith("bit")]
        kind, keeps = self.random.choice([*kinds, "argmax", "argmin"]), self.random.random() < 0.2
        if kind in KINDS:
            dtype = "int64" if values.dtype.kind != "f" and self.random.random() < 0.2 else values.dtype
            taken = values[part].astype(dtype)
            result = KINDS[kind].reduce(np.abs(taken) if "abs" in kind else taken, axis, dtype, keepdims=keeps)
        else:
            result = getattr(values[part], kind)(axis, keepdims=keeps).astype("int32")
        if not self.is_small(result) or (kind == "absmax" and (result < 0).any()):
            return
        alike = [
            n
            for n, each in self.tiles.items()
            if (each.shape, each.dtype) == (result.shape, result.dtype) and n != name
        ]
        goes_on = kind in KINDS and alike and self.random.random() < 0.7
        target = self.random.choice(alike) if goes_on else self.tile(np.asarray(result))
        self.tiles[target] = np.array(KINDS[kind](self.tiles[target], result) if goes_on else result)
        self.lines.append(f'T.reduce({_region(name, part)}, {target}, "{kind}", {axis}, {not goes_on})')
        if not keeps and self.random.random() < 0.5 and result.dtype == values.dtype:
            indices = ["ijk"[at] for at in range(values.ndim)]
            kept = ", ".join(index for at, index in enumerate(indices) if at != axis) or "()"
            element = (
                f"{name}[{', '.join(f'{index} + {each.start}' for index, each in zip(indices, part, strict=True))}]"
            )
            self.parallel(values[part].shape, f"{element} = {element} - {target}[{kept}]")
            values[part] -= np.expand_dims(self.tiles[target], axis)

    def parallel(self, shape, statement):
        for index, size in reversed(list(zip("ijk", shape, strict=False))):
            statement = f"for {index} in T.parallel({size}):\n{indent(statement)}"
        self.lines.append(statement)

    def cumsum(self):
        name, values = self.pick()
        part, axis, reverse = self.part(values.shape), self.random.randrange(values.ndim), self.random.random() < 0.4
        flip = (lambda array: np.flip(array, axis)) if reverse else np.asarray
        if self.is_small(values) and self.is_small(result := flip(np.cumsum(flip(values[part]), axis, values.dtype))):
            if is_in_place := self.random.random() < 0.5:
                values[part] = result
            target = _region(name, part) if is_in_place else self.tile(result)
            self.lines.append(f"T.cumsum({_region(name, part)}, {target}, {axis}, {reverse})")

    def rearrange(self):
        name, values = self.pick()
        indices = list("ijk"[: values.ndim])
        if self.random.random() < 0.5:
            target, source = self.tile(values.T), indices[::-1]
        else:
            target, source = self.tile(values[::-1]), [f"{len(values) - 1} - i", *indices[1:]]
        self.parallel(self.tiles[target].shape, f"{target}[{', '.join(indices)}] = {name}[{', '.join(source)}]")

    def copy_or_fill(self):
        name, values = self.pick()
        part = self.part(values.shape)
        if self.random.random() < 0.5:
            self.lines.append(f"T.copy({_region(name, part)}, {self.tile(values[part])})")
        else:
            values[part] = 3
            self.lines.append(f"T.fill({_region(name, part)}, 3)")

    def one_element(self):
        name, values = self.pick()
        if (
            "layout" not in self.allocations[list(self.tiles).index(name)]
            and "fragment" in self.allocations[list(self.tiles).index(name)]
        ):
            at = tuple(self.random.randrange(size) for size in values.shape)
            values[at] = np.add(values[at], 1, dtype=values.dtype)
            self.lines.append(f"{name}[{', '.join(map(str, at))}] += 1")

    def work(self):
        steps = (
            self.reduce,
            self.reduce,
            self.reduce,
            self.cumsum,
            self.rearrange,
            self.copy_or_fill,
            self.one_element,
        )
        for _ in range(self.random.randint(1, 4)):
            self.random.choice(steps)()
        for name, values in self.tiles.items():
            self.expected[output := self.param(values.shape, values.dtype)] = values
            self.lines.append(f"T.copy({name}, {output})")
        return "\n".join(self.lines)


def _launched(block, programs, body):
    launches = [
        f't{axis} = T.launch_thread("threadIdx.{axis}", {size})' for axis, size in zip("xyz", block, strict=False)
    ]
    lines = [*launches, *(line for each in programs for line in each.allocations), body]
    params, inputs, expected = (
        {k: v for each in programs for k, v in getattr(each, name).items()} for name in ("params", "inputs", "expected")
    )
    return kernel("\n".join(lines), **params), inputs, expected


def tile_program(seed):
    """Operations by a whole block, or by each side of a branch."""
    random = Random(seed)
    block = random.choice(BLOCKS)
    if len(block) > 1 or block[0] < 48 or random.random() < 0.65:
        program = Program(random, int(np.prod(block)))
        program.load(may_have_layout=True)
        return _launched(block, [program], program.work())
    cut = random.choice([each for each in (16, 32, 32, 40, 64, 64, 96, 128) if each < block[0]])
    sides = [Program(random, cut, "a"), Program(random, block[0] - cut, "b")]
    for side in sides:
        side.load()
    return _launched(block, sides, f"if tx < {cut}:\n{indent(sides[0].work())}else:\n{indent(sides[1].work())}")


def handover(seed):
    """Some warps pass tiles through a ring to others, which work on each. Either role may come first in the text."""
    random = Random(seed)
    givers, takers, stages, rounds = random.choice((32, 64)), random.choice((32, 64, 96, 128)), random.randint(1, 2), 3
    program = Program(random, takers)
    shape = program.shape()
    given = whole_numbers((rounds, *shape), program.dtype, seed, -5, 5)
    source, everything = program.param(given.shape, program.dtype, given), ", ".join(f"0:{size}" for size in shape)
    barriers = (
        f'T.alloc_buffer(({stages},), "uint64", scope="shared.barrier", annotations={{{{"barrier_init": {{}}}}}})'
    )
    program.allocations += [
        f"full = {barriers.format([givers] * stages)}",
        f"empty = {barriers.format([takers] * stages)}",
    ]
    barrier_lines, program.allocations = program.allocations, []
    own = program.tile(given[-1])
    work = program.work()
    program.allocations += [*barrier_lines, f'ring = T.alloc_shared({(stages, *shape)}, "{program.dtype}")']
    give = f"""
        T.mbarrier_wait_parity(empty[k % {stages}], k // {stages} + 1)
        T.copy({source}[k, {everything}], ring[k % {stages}, {everything}])
        T.ptx_arrive_barrier(full[k % {stages}])
    """
    take = f"""
        T.mbarrier_wait_parity(full[k % {stages}], k // {stages} % 2)
        T.copy(ring[k % {stages}, {everything}], {own})
        T.ptx_arrive_barrier(empty[k % {stages}])
    """
    roles = [(f"tx < {givers}", indent(give, 0)), (f"tx >= {givers}", indent(take, 0) + work)]
    random.shuffle(roles)
    loop = f"for k in range({rounds}):\n"
    if random.random() < 0.5:
        body = "".join(f"if {test}:\n{indent(loop + indent(steps))}" for test, steps in roles)
    else:
        body = loop + indent(f"if {roles[0][0]}:\n{indent(roles[0][1])}else:\n{indent(roles[1][1])}")
    return _launched((givers + takers,), [program], body)
