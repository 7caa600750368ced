"""Seeded random kernels. Each comes as its text, its inputs, and the outputs that plain Python computes for it."""

import itertools
import math
from random import Random

import numpy as np
from helpers import indent, kernel, nest, whole_numbers

from irtool.interp.numerics import convert
from irtool.ir.types import find_dtype

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 16, 24, 26, 32, 33, 48, 64, 96, 128, 200, 288, 512, 1024)
AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")

# The update in TVMScript, the same in Python, and the types that it suits.
REDUCERS = {
    "sum": ("{b} + {a}", lambda b, a: b + a, "float32 float64 int8 uint16 int32 uint32 int64"),
    "less": ("{b} - {a}", lambda b, a: b - a, "float32 int32"),
    "product": ("{a} * {b}", lambda b, a: a * b, "int32 uint8 int64"),
    "max": ("T.max({b}, {a})", max, "float16 float32 int8 int32 uint32 int64"),
    "min": ("T.min({a}, {b})", min, "float32 float64 int16 int32"),
    "select": ("T.Select({b} < {a}, {a}, {b})", max, "float32 int32"),
    "xor": ("{b} ^ {a}", lambda b, a: b ^ a, "int32 uint8 uint64"),
    "and": ("{b} & {a}", lambda b, a: b & a, "int32 uint32"),
    "union": ("{b} + {a} - {b} * {a}", lambda b, a: b + a - b * a, "int32 int64"),
}
ELEMENT_TYPES = ("float32", "float32", "float16", "float64", "int32", "int64", "uint8", "bool")


def block_shape(random, most=1024):
    while True:
        shape = [
            random.choice(EXTENTS[: random.choice((7, 12, 20))]) if random.random() < share else 1
            for share in (0.95, 0.55, 0.25)
        ]
        if math.prod(shape) <= most and shape[2] <= 64:
            return shape


def _linear(loops):
    """Return the index that loops make together, the first being the most significant."""
    text = "0"
    for var, extent, _ in loops:
        text = f"({text}) * {extent} + {var}" if text != "0" else var
    return text


def reduction_nest(random):
    """Any mix and order of serial and thread loops over rows and columns, with guards.

    Return a function that puts a block's statements in them, the shape, and the elements in the order of their steps.
    """
    loops = [
        (f"t{axis[-1]}", extent, axis)
        for extent, axis in zip(block_shape(random, 256), AXES, strict=True)
        if extent > 1
    ]
    loops += [(f"s{at}", random.randint(1, 3), "") for at in range(random.randint(0 if loops else 1, 3))]
    random.shuffle(loops)
    blocks = [("b", random.randint(1, 2), "blockIdx.x")] * (random.random() < 0.7)
    is_reduced = [random.random() < 0.6 for _ in loops]
    across = [loop for loop, reduced in zip(loops, is_reduced, strict=True) if reduced]
    down = blocks + [loop for loop, reduced in zip(loops, is_reduced, strict=True) if not reduced]
    random.shuffle(across)
    width, height = (math.prod(extent for _, extent, _ in part) for part in (across, down))
    row, column = _linear(down), _linear(across)
    if random.random() < 0.25:  # the same loops feed both axes
        parts = random.randint(2, 5)
        width, height = -(-width // parts), height * parts
        row, column = f"({row}) * {parts} + ({column}) // {width}", f"({column}) % {width}"
    rows, columns = (size - random.choice((0, 0, random.randrange(size))) for size in (height, width))
    if random.random() < 0.15:
        column = f"{width - 1} - ({column})"
    tests = [f"{row} < {rows}"] * (rows < height) + [f"{column} < {columns}"] * (columns < width)
    tests += random.choice(
        [[]] * 6 + [[f"{column} <= {row}"], [f"{column} >= {row}"], [f"({column}) % 3 == 1"], [f"({row}) % 2 == 0"]]
    )

    header = f"vi = T.axis.spatial({rows}, {row})\nvk = T.axis.reduce({columns}, {column})\n"
    header += f"T.where({' and '.join(tests)})\n" * bool(tests)
    place, test = compile(f"({row}, {column})", "", "eval"), compile(" and ".join(tests) or "True", "", "eval")
    points = itertools.product(*(range(extent) for _, extent, _ in blocks + loops))
    steps = [dict(zip((var for var, _, _ in blocks + loops), point, strict=True)) for point in points]
    elements = [eval(place, values) for values in steps if eval(test, values)]
    return lambda body: nest(blocks + loops, f'with T.sblock("B"):\n{indent(header + body)}'), (rows, columns), elements


def reduction_block(seed):
    """A reduction block in such loops, with any initial value."""
    random = Random(seed)
    in_loops, (rows, columns), elements = reduction_nest(random)
    update, compute, dtypes = REDUCERS[random.choice(list(REDUCERS))]
    dtype = random.choice(dtypes.split())
    start = random.choice((0, 1, 5))
    has_init = random.random() < 0.85
    body = f"with T.init():\n    B[vi] = T.{dtype}({start})\n" * has_init
    body += f"B[vi] = {update.format(b='B[vi]', a='A[vi, vk]')}"
    text = kernel(in_loops(body), A=((rows, columns), dtype), B=((rows,), dtype))

    a, before = whole_numbers((rows, columns), dtype, seed), whole_numbers(rows, dtype, seed + 1)
    b, started = before.copy(), set()
    with np.errstate(all="ignore"):
        for i, k in elements:
            b[i] = compute(b.dtype.type(start) if has_init and i not in started else b[i], a[i, k])
            started.add(i)
    return text, {"A": a, "B": before}, {"B": b}


def composite(seed):
    """A composite reduction in such loops: perhaps beside a sum, under a test, or merged in a second stage."""
    random = Random(seed)
    in_loops, (rows, columns), elements = reduction_nest(random)
    kind, dtype = random.choice(("variance", "argmax", "argmin")), random.choice(ELEMENT_TYPES)
    result = random.choice(("float32", "float64") if kind == "variance" else ("int32", "int64"))
    a = whole_numbers((rows, columns), dtype, seed, 0 if dtype in ("uint8", "bool") else -3, 3)
    if "float" in dtype and kind != "variance" and random.random() < 0.5:
        a[whole_numbers(a.shape, "int32", seed + 1, 0, 30) == 0] = random.choice((np.nan, np.inf, -np.inf))
    has_test, has_sum, has_init, is_merged = (random.random() < share for share in (0.25, 0.3, 0.8, 0.3))
    index, has_init = ", vk + vi * 1000" * (kind != "variance"), has_init and not is_merged
    update = f"B[vi] = T.reduce_{kind}(B[vi], A[vi, vk]{index})"
    update = f"if vk % 3 != 1:\n    {update}" if has_test else update
    body = (
        ("with T.init():\n    B[vi] = 0\n" + "    S[vi] = 0\n" * has_sum) * has_init
        + update
        + "\nS[vi] += vk" * has_sum
    )
    text = nest([("i", rows, "")], "B[i] = 0\nS[i] = 0") + in_loops(body)
    merge = f'with T.sblock("C"):\n    vi = T.axis.reduce({rows}, i)\n    with T.init():\n        C[0] = 0\n'
    merge += f"    C[0] = T.reduce_{kind}(C[0], T.state(B[vi]))"
    text += nest([("i", rows, "threadIdx.x" if rows <= 1024 and seed % 2 else "")], merge) if is_merged else ""

    def reduced(places):
        values = np.array([a[place] for place in places], "float64")
        if kind == "variance":
            return values.var() if places else np.nan
        return sum(np.multiply(places[getattr(values, kind)()], (1000, 1))) if places else np.iinfo(result).max

    taken = sorted((i, k) for i, k in elements if not has_test or k % 3 != 1)
    own = [[place for place in taken if place[0] == i] for i in range(rows)]
    b = [reduced(own[i]) if own[i] or (has_init and any(i == row for row, _ in elements)) else 0 for i in range(rows)]
    expected = {
        "B": np.array(b, result),
        "S": np.bincount(*np.reshape(elements, (-1, 2)).astype(int).T, rows) * has_sum,
    }
    expected |= {"C": np.array([reduced(taken)], result)} if is_merged else {}
    params = {"A": (a.shape, dtype), "B": ((rows,), result), "S": ((rows,), "int32"), "C": ((1,), result)}
    return kernel(text, **params), {"A": a}, expected, 1e-4 * (kind == "variance")


def rows(seed):
    """One or two reductions of each row, kept in any scope, and then used in every element. With it, a tolerance."""
    random = Random(seed)
    x, y, _ = block_shape(random, 256)
    height, length = random.randint(1, 9), random.choice((random.randint(1, 300), x * random.randint(1, 3)))
    dtype = random.choice(("float16", "bfloat16", "float32", "float32", "float64"))
    scope, number = random.choice(("shared", "local")), f"T.{dtype}"
    a = whole_numbers((height, length), "float64", seed, -2, 2) - random.choice((0, 3))
    peak, total = a.max(axis=1, keepdims=True), a.sum(axis=1, keepdims=True)
    divisor = float(convert(np.array([length]), find_dtype(dtype))[0])  # bfloat16 lacks the odd numbers above 256
    powers, centred = np.exp(a - peak), a - total / divisor
    stages, result, b = random.choice(
        [
            (
                [('"-inf"', "T.max(P[i], A[i, k])"), (0, "Q[i] + T.exp(A[i, k] - P[i])")],
                "T.exp(A[i, k] - P[i]) / Q[i]",
                powers / powers.sum(axis=1, keepdims=True),
            ),
            (
                [(0, "P[i] + A[i, k]"), (0, f"Q[i] + T.abs(A[i, k] - P[i] / {number}({length}))")],
                f"Q[i] / {number}({length})",
                np.abs(centred).sum(axis=1, keepdims=True) / divisor + 0 * a,
            ),
            ([('"inf"', "T.min(P[i], A[i, k] * A[i, k])")], "A[i, k] - P[i]", a - (a * a).min(axis=1, keepdims=True)),
            ([(-9, "T.Select(P[i] < A[i, k], A[i, k], P[i])")], f'T.Cast("{dtype}", A[i, k] == P[i])', a == peak),
        ]
    )
    steps, body = -(-length // x), ""
    column = random.choice((f"step * {x} + tx", f"tx * {steps} + step"))
    for name, (start, update) in [*zip("PQ", stages, strict=False), ("B", (None, result))]:
        block = f"i = T.axis.spatial({height}, b * {y} + ty)\n"
        block += f"k = T.axis.{'spatial' if name == 'B' else 'reduce'}({length}, {column})\n"
        block += f"T.where(b * {y} + ty < {height} and {column} < {length})\n"
        block += (
            f"B[i, k] = {update}"
            if name == "B"
            else f"with T.init():\n    {name}[i] = {number}({start})\n{name}[i] = {update}"
        )
        loops = [("step", steps, ""), ("tx", x, "threadIdx.x")]
        random.shuffle(loops)
        body += nest(loops, f'with T.sblock("{name}"):\n{indent(block)}')
    buffers = "".join(f'{name} = T.sblock_alloc_buffer(({height},), "{dtype}", scope="{scope}")\n' for name in "PQ")
    body = buffers + nest([("b", -(-height // y), "blockIdx.x"), ("ty", y, "threadIdx.y")], body)
    tolerance = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-5, "float64": 1e-12}[dtype]
    return kernel(body, A=(a.shape, dtype), B=(a.shape, dtype)), {"A": a}, {"B": b}, tolerance


def allreduce(seed):
    """An allreduce over any axes of any block, perhaps under a branch, in a loop, or with a predicate."""
    random = Random(seed)
    x, y, z = shape = block_shape(random)
    reduced = [name for name in "xyz" if random.random() < 0.55] or ["x"]
    dtype = random.choice(("float32", "int32", "int32", "uint32", "int8", "int64", "float64"))
    combiner, identity, compute = random.choice(
        [
            ("p + q", 0, lambda values: values.sum(dtype=dtype)),
            ("T.max(p, q)", 0, lambda values: values.max()),
            (f"T.Select(p != T.{dtype}(0), p, q)", 0, lambda values: next((each for each in values if each), 0)),
        ]
    )
    branch = random.choice(
        ["True"] * 4
        + [f"t{n} < {random.randint(1, e)}" for n, e in zip("xyz", shape, strict=True)]
        + ["(tx + ty) % 3 > 0"]
    )
    predicate = random.choice(("True", "True", "tx % 5 != 2"))
    over = ", ".join(f"t{name}" for name in reduced)
    steps = random.choice(("1", "1", "3", "tz % 3 + 1"))
    body = f"""
        tz = T.launch_thread("threadIdx.z", {z})
        ty = T.launch_thread("threadIdx.y", {y})
        tx = T.launch_thread("threadIdx.x", {x})
        r = T.alloc_local((1,), "{dtype}")
        for i in range({steps}):
            if {branch}:
                with T.attr(T.comm_reducer(lambda p, q: {combiner}, [T.{dtype}({identity})]), "reduce_scope", 0):
                    T.tvm_thread_allreduce(T.uint32(1), A[i, tz, ty, tx], {predicate}, r[0], {over})
                B[i, tz, ty, tx] = r[0]
    """
    full = (3, z, y, x)
    a = whole_numbers(full, dtype, seed, low=0, high=100) * (whole_numbers(full, seed=seed + 1) > 3)
    i, tz, ty, tx = np.indices(full)
    names = {"tx": tx, "ty": ty, "tz": tz}
    runs = (i < eval(steps, names)) & eval(branch, names)
    given = np.where(eval(predicate, names), a, identity).astype(dtype)
    groups = {}
    for point in zip(*np.nonzero(runs), strict=True):
        groups.setdefault(
            tuple(0 if name in reduced else at for name, at in zip("izyx", point, strict=True)), []
        ).append(point)
    b = np.full(full, 7, dtype)
    for members in groups.values():
        where = tuple(np.transpose(members))
        b[where] = compute(given[where])
    return kernel(body, A=(full, dtype), B=(full, dtype)), {"A": a, "B": np.full(full, 7, dtype)}, {"B": b}


def exchange(seed):
    """Stages that pass rows between threads through shared and global memory, with no barrier written."""
    random = Random(seed)
    x, y = random.choice(((8, 1), (32, 1), (48, 1), (64, 1), (16, 4), (24, 3), (32, 2)))
    size, blocks, steps = x * y, 2, random.randint(1, 3)
    names = ["A", "S", "U", "G"]
    arrays = {name: whole_numbers((blocks, steps, size), "int32", seed + at) for at, name in enumerate(names)}
    inputs, ready, stages, program = {name: arrays[name].copy() for name in "AG"}, ["A", "G"], "", []
    for target in [*random.choices("SUG", k=random.randint(1, 4)), "G"]:
        source = random.choice([name for name in ready if name != target])
        width = random.choice((x, x, x // 2))
        own = random.choice(
            [f"(r * {y} + v) * {width} + u", f"(v * {width} + u) * {x // width} + r", f"(r * {width} + u) * {y} + v"]
        )
        other = random.choice(("j", "j", f"{size - 1} - j", f"(j + 1) % {size}", f"j // {x} * {x}", "j // 2 * 2", "0"))
        step = random.choice(("k", "k", "T.max(k - 1, 0)"))
        test = random.choice(("True", "True", "j % 4 != 1", "k > 0")) if target in ready else "True"
        keeps = f" + {target}[b, k, j]" * (target in ready and random.random() < 0.5)
        store = f"if {test}:\n    {target}[b, k, j] = {source}[b, {step}, {other}] * 3{keeps}"
        loops = [("r", x // width, ""), ("v", y, "threadIdx.y"), ("u", width, "threadIdx.x")]
        random.shuffle(loops)
        stages += nest(loops, f"j: T.let[T.int32] = {own}\n{store}")
        program.append(store.replace("T.max", "max"))
        ready.append(target)
    allocations = "".join(f'{name} = T.alloc_shared(({blocks}, {steps}, {size}), "int32")\n' for name in "SU")
    around = [("o", x, "threadIdx.x")] * (random.random() < 0.3)
    stages = random.choice((stages, f'with T.attr({{"note": 1}}):\n{indent(stages)}'))
    counted = f"count = 0\nwhile count < {steps}:\n    k: T.let = count\n{indent(stages)}    count += 1"
    stages = counted if random.random() < 0.2 and not around else nest([("k", steps, "")], stages)
    body = allocations + nest([("b", blocks, "blockIdx.x"), *around], stages)
    exec(
        nest([("b", blocks, ""), ("k", steps, "")], "".join(nest([("j", size, "")], store) for store in program)),
        arrays,
    )
    shape = ((blocks, steps, size), "int32")
    return kernel(body, A=shape, G=shape), inputs, {"G": arrays["G"]}


def integer_expression(random, names, depth):
    """An expression that Python and TVMScript read alike."""
    if depth == 0 or random.random() < 0.1:
        return random.choice(names) if random.random() < 0.8 else str(random.randint(-5, 40))
    a, b = (integer_expression(random, names, depth - 1) for _ in range(2))
    small = random.choice((1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 32))
    return random.choice(
        [f"({a} + {b})", f"({a} * {small} + {b})"] * 3
        + [f"({a} // {small})", f"({a} % {small})"] * 3
        + [
            f"({a} - {b})",
            f"({a} * {b})",
            f"({a} // -{small})",
            f"({a} % -{small})",
            f"({a} >> {small % 5})",
            f"({a} & {small - 1})",
        ]
        + [f"T.min({a}, {b})", f"T.max({a}, {b})", f"({a} // {small} * {small} + {a} % {small})", f"({a} // (j + 1))"]
        + [f"({a} * 1103515245 + i)", f"T.Select({a} < {b}, {a}, i)"]
    )
