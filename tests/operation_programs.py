"""Seeded programs with matrix products, atomics and jumps. Each gives its text, its inputs and its outputs."""

from random import Random

import numpy as np
from helpers import FRAGMENT, indent, kernel, nest, tiles, whole_numbers

COMBINERS = {"add": np.add, "max": np.maximum, "min": np.minimum, "or": np.bitwise_or}
SCOPES = {"shared": 'scope="shared"', "fragment": FRAGMENT}


def gemm(seed):
    """Operands of any scope, transposed or not, in tiles that hang over the edge of global memory."""
    random = Random(seed)
    dtype, wide = random.choice([("float16", "float32"), ("float16", "float16"), ("int8", "int32"), ("float32",) * 2])
    (m, n, k), rounds = (random.choice([1, 3, 8, 16, 20]) for _ in range(3)), random.randint(1, 3)
    depth, flips = max(1, k * rounds - random.choice([0, 0, 2])), [random.random() < 0.5 for _ in "AB"]
    a, b = whole_numbers((m, depth), dtype, seed, -3, 3), whole_numbers((depth, n), dtype, seed + 1, -3, 3)
    c, clears = whole_numbers((m, n), wide, seed + 2), random.choice(["False", "True", "step == 0"])
    setup, loads, inputs = "", "", {"C": c}
    along = f"step * {k}:step * {k} + {k}"
    for name, value, shape, region, flip in (
        ("A", a, (m, k), (f"0:{m}", along), flips[0]),
        ("B", b, (k, n), (along, f"0:{n}"), flips[1]),
    ):
        order = -1 if flip else 1
        inputs[name] = value.T.copy() if flip else value
        setup += f'{name.lower()} = T.alloc_buffer({shape[::order]}, "{dtype}", {random.choice([*SCOPES.values()])})\n'
        loads += f"T.copy({name}[{', '.join(region[::order])}], {name.lower()})\n"
    body = f"""{setup}c = T.alloc_buffer(({m}, {n}), "{wide}", {random.choice([FRAGMENT, FRAGMENT, SCOPES["shared"]])})
T.copy(C, c)
for step in range({rounds}):
{indent(loads)}    T.gemm(a, b, c, transpose_A={flips[0]}, transpose_B={flips[1]}, clear_accum={clears})
T.copy(c, C)"""
    first = k * (rounds - 1) if clears == "True" else 0
    product = a[:, first:].astype(float) @ b[first:].astype(float) + c * (clears == "False")
    params = {name: (value.shape, value.dtype.name) for name, value in inputs.items()}
    return tiles(body, random.choice([1, 24, 32, 128]), **params), inputs, {"C": product.astype(wide)}


def scatter(name, dtype, seed=0):
    """Three blocks update bins that their data picks: in shared memory, and from there as a tile in global memory."""
    random, ufunc, low = Random(seed), COMBINERS[name], 0 if dtype[0] == "u" else -3
    values, bins = whole_numbers((3, 50), dtype, seed, low, 3), whole_numbers((3, 50), "int32", seed + 1, 0, 6)
    start = whole_numbers((7,), dtype, seed + 2, low, 3)
    update = f"T.atomic_{name}_elem_op(T.access_ptr(own[K[bx, i]], 1, 3), V[bx, i])"
    loop = random.choice(["for i in T.parallel(50):", "for i in range(tx, 50, 32):"])
    body = f"""own = T.alloc_shared((8,), "{dtype}")
T.fill(own, 0)
{loop}
    {update}
T.atomic{name}(own, B[0:8])"""
    text = kernel(
        nest([("bx", 3, "blockIdx.x"), ("tx", 32, "threadIdx.x")], body),
        V=((3, 50), dtype),
        K=((3, 50), "int32"),
        B=((7,), dtype),
    )
    expected = ufunc(start, start * 0)
    ufunc.at(expected, bins, values)
    return text, {"V": values, "K": bins, "B": start}, {"B": expected}


def tickets(seed):
    """Each iteration draws a ticket, so every ticket below their number is drawn once, in whatever order."""
    random = Random(seed)
    count, threads = random.choice([1, 5, 40, 100]), random.choice([32, 64])
    draw = "T.atomic_add_ret_elem_op(T.access_ptr(N[0], 1, 3), 1)"
    body = random.choice(
        [
            f"for i in T.parallel({count}):\n    B[{draw}] = 1",
            f"for i in range(tx, {count}, {threads}):\n    ticket = {draw}\n    B[ticket] = 1",
            f'own = T.alloc_buffer(({count},), "int32", {FRAGMENT})\n'
            f"for i in T.parallel({count}):\n    own[i] = {draw}\n"
            f"for i, j in T.grid({count}, 1):\n    if tx == {threads - 1}:\n        B[own[i]] = 1",
        ]
    )
    loops = [("bx", 2, "blockIdx.x"), ("tx", threads, "threadIdx.x")]
    text = kernel(nest(loops, body), N=((1,), "int32"), B=((2 * count,), "int32"))
    inputs = {"N": np.zeros(1, "int32"), "B": np.zeros(2 * count, "int32")}
    return text, inputs, {"N": np.array([2 * count]), "B": np.ones(2 * count)}


def jumps(seed):
    """Nested loops with `break` and `continue` at any depth. The text is Python too, which gives the outputs."""
    random, names = Random(seed), iter("abcdefghjklmnopqrstuvwxyz")

    def statements(depth, counter):
        element, made = f"A[i, ({counter} + {random.randrange(8)}) % 8]", ""
        for _ in range(random.randint(1, 3)):
            kind = random.choice(
                ["sum", "hash", *["if", "if", "jump"] * (counter != "0"), *["for", "while"] * (depth < 2)]
            )
            test = f"{random.choice([element, 'B[i]'])} % {random.randint(2, 4)} == 0"
            if kind in ("for", "while"):
                name, extent = next(names), random.randint(1, 5)
                inner = indent(statements(depth + 1, name))
                made += f"for {name} in range({extent}):\n{inner}" * (kind == "for")
                made += f"{name} = 0\nwhile {name} < {extent}:\n    {name} = {name} + 1\n{inner}" * (kind == "while")
            elif kind == "if" and depth < 4:
                made += f"if {test}:\n{indent(statements(depth + 2, counter))}"
                made += f"else:\n{indent(statements(depth + 2, counter))}" * (random.random() < 0.4)
            elif kind == "jump":
                jump = random.choice(["break", "continue"]) + "\n"
                made += jump if depth > 2 else f"if {test}:\n    {jump}"
            else:
                made += f"B[i] = B[i] + {element}\n" if kind == "sum" else f"B[i] = (B[i] * 3 + {element}) % 101\n"
        return made

    row = f"B[i] = 1\nfor top in range(8):\n{indent(statements(1, 'top'))}"
    arrays = {"A": whole_numbers((40, 8), "int32", seed, 0), "B": np.zeros(40, "int32")}
    exec(nest([("i", 40, "")], row), dict(arrays))
    body = nest([("i", 40, random.choice(["", "threadIdx.x", "blockIdx.x"]))], row)
    return kernel(body, A=((40, 8), "int32"), B=((40,), "int32")), {"A": arrays["A"]}, {"B": arrays["B"]}
