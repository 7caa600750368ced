"""How the commands' work grows with a program: CPU time at a usual size and at ten times that, in each direction."""

import argparse
import gc
import time
from collections.abc import Callable
from textwrap import indent

from irtool import api

THREADS = 'for tx in T.thread_binding(32, thread="threadIdx.x"):\n'


def function(body: str, name: str = "main", rows: int = 32) -> str:
    params = f'A: T.Buffer(({rows}, 128), "float32"), B: T.Buffer(({rows},), "float32")'
    return f"@T.prim_func(s_tir=True)\ndef {name}({params}):\n{indent(body, '    ')}"


def row_sum(rows: int) -> str:
    return f"""\
for i in T.thread_binding({rows}, thread="blockIdx.x"):
    for k in T.thread_binding(128, thread="threadIdx.x"):
        with T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = T.float32(0)
            B[vi] = B[vi] + A[vi, vk]
"""


def in_threads(lines: list[str]) -> str:
    return function(THREADS + "".join(f"    {line}\n" for line in lines))


def functions(size: int) -> str:
    return "".join(function(row_sum(32), f"f{at}" if at else "main") for at in range(size))


def kernels(size: int) -> str:
    return function(row_sum(32) * size)


def stores(size: int) -> str:
    return in_threads(["B[tx] = 0", *(f"B[tx] = B[tx] + A[tx, {at % 128}]" for at in range(size))])


def lets(size: int) -> str:
    chain = (f"x{at + 1} = x{at} + A[tx, {at % 128}]" for at in range(size))
    return in_threads(["x0 = A[tx, 0]", *chain, f"B[tx] = x{size}"])


def variables(size: int) -> str:
    steps = (f"x{at} = A[tx, {at % 128}]\n    x{at} += B[tx]\n    B[tx] = x{at}" for at in range(size // 3))
    return in_threads(["B[tx] = 0", *steps])


def exchanges(size: int) -> str:
    steps = (f"S[tx] = A[tx, {at % 128}]" if at % 2 else "B[tx] = B[tx] + S[31 - tx]" for at in range(1, size))
    body = THREADS + "    B[tx] = 0\n" + "".join(f"    {step}\n" for step in steps)
    return function('S = T.alloc_shared((32,), "float32")\n' + body)


def buffers(size: int) -> str:
    allocations = "".join(f'L{at} = T.alloc_local((1,), "float32")\n' for at in range(size))
    steps = "".join(f"    L{at}[0] = A[tx, {at % 128}]\n    B[tx] = L{at}[0]\n" for at in range(size))
    return function(allocations + THREADS + steps)


def plain_nests(size: int) -> str:
    return function("for i in range(32):\n    B[i] = 0\n    for k in range(128):\n        B[i] += A[i, k]\n" * size)


def terms(size: int) -> str:
    return in_threads(["B[tx] = " + " + ".join(f"A[tx, {at % 128}]" for at in range(size))])


def index_terms(size: int) -> str:
    return in_threads([f"B[tx] = A[tx, ({' + '.join(f'tx // {at + 2} % 3' for at in range(size))}) % 128]"])


def blocks(size: int) -> str:
    return function(row_sum(size), rows=size)


DIRECTIONS: dict[str, tuple[Callable[[int], str], int]] = {
    "functions in a module": (functions, 20),
    "kernels in a function": (kernels, 10),
    "stores in a kernel": (stores, 200),
    "lets in a kernel": (lets, 200),
    "assignments to variables": (variables, 200),
    "buffers in a function": (buffers, 30),
    "unscheduled nests in a function": (plain_nests, 10),
    "shared-memory exchanges": (exchanges, 100),
    "terms in a value": (terms, 90),
    "terms in an index": (index_terms, 90),
    "blocks in a grid": (blocks, 1000),
}
COMMANDS: dict[str, Callable[[str], object]] = {
    "fmt": lambda text: api.text(api.parse(text)),
    "lower": lambda text: api.text(api.lower(api.parse(text)).module),
    "emit": lambda text: api.emit(api.parse(text)),
    "run": lambda text: api.run(api.parse(text)),
    "check": lambda text: api.check(api.parse(text), trials=4),
}


def seconds(command: Callable[[str], object], text: str, repeats: int) -> float:
    spent = []
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        command(text)
        spent.append(time.process_time() - start)
    return min(spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keyword", nargs="?", default="", help="measure only the directions with this in their name")
    parser.add_argument("--repeats", type=int, default=3, help="how many runs to take the fastest of")
    options = parser.parse_args()
    gc.set_threshold(1_000_000, 50, 50)  # as the command line does
    for command in COMMANDS.values():
        command(functions(1))  # imports
    print(f"| Direction | Sizes | {' | '.join(f'`{name}`' for name in COMMANDS)} |\n|{'---|' * (len(COMMANDS) + 2)}")
    for name, (make, size) in DIRECTIONS.items():
        if options.keyword in name:
            cells = []
            for command in COMMANDS.values():
                usual, large = (seconds(command, make(each), options.repeats) for each in (size, 10 * size))
                cells.append(f"{usual * 1000:,.0f} and {large * 1000:,.0f} ms ({large / usual:.0f}x)")
            print(f"| {name.capitalize()} | {size:,} and {10 * size:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
