"""Draws tile programs, lowers them with the installed TileLang, and checks each one's dumps with irtool.

Every program is sound, so a finding is a fault of TileLang or a false alarm. The folder keeps each program, and the
dumps and the report of those that are not ok. A later run goes on where the last one stopped.
"""

import argparse
import json
import runpy
import shlex
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from random import Random
from textwrap import dedent, indent

HEAD = "import tilelang.language as T\n\n\n@T.prim_func\ndef main({params}):\n"


def _tensors(**params: tuple[tuple[int, ...], str]) -> str:
    return ", ".join(f'{name}: T.Tensor({shape}, "{dtype}")' for name, (shape, dtype) in params.items())


def _ragged(random: Random, tile: int, most: int = 2) -> int:
    """Return a size of some tiles, of which the last may be cut short."""
    return tile * random.randint(1, most) - random.choice((0, 0, 1, tile // 2 + 1)) * (tile > 2)


def reduction(random: Random) -> tuple[str, str]:
    rows, columns = random.choice((1, 2, 4, 8, 16, 32)), random.choice((16, 32, 48, 64, 96, 128, 256))
    dtype, dim = random.choice(("float32", "float32", "float16", "int32")), random.randint(0, 1)
    kind, scope = random.choice(("sum", "max", "min", "absmax", "abssum")), random.choice(("fragment", "shared"))
    height, kept = _ragged(random, rows), (columns, rows)[dim]
    blocks = -(-height // rows)
    return (
        _tensors(X=((height, columns), dtype), Y=((blocks * kept,), dtype)),
        f"""
        with T.Kernel({blocks}, threads={random.choice((32, 64, 128, 256))}) as bx:
            x = T.alloc_{scope}(({rows}, {columns}), "{dtype}")
            y = T.alloc_fragment(({kept},), "{dtype}")
            T.copy(X[bx * {rows}, 0], x)
            T.reduce_{kind}(x, y, dim={dim})
            T.copy(y, Y[bx * {kept}])
        """,
    )


def scan(random: Random) -> tuple[str, str]:
    rows, columns = random.choice((1, 2, 4, 8, 32)), random.choice((8, 32, 40, 64, 100))
    height, scope = _ragged(random, rows), random.choice(("fragment", "shared"))
    return (
        _tensors(X=((height, columns), "float32"), Y=((height, columns), "float32")),
        f"""
        with T.Kernel({-(-height // rows)}, threads={random.choice((32, 64, 128))}) as bx:
            x = T.alloc_{scope}(({rows}, {columns}), "float32")
            T.copy(X[bx * {rows}, 0], x)
            T.cumsum(x, dim={random.randint(0, 1)}, reverse={random.random() < 0.5})
            T.copy(x, Y[bx * {rows}, 0])
        """,
    )


def pipeline(random: Random) -> tuple[str, str]:
    rows, columns, rounds = random.choice((1, 4, 16)), random.choice((32, 64, 128)), random.randint(1, 5)
    element = random.choice(("s[i, j]", f"s[i, {columns - 1} - j]", f"s[(i + 1) % {rows}, j] * (k + 1)"))
    guard = random.choice(("True", "True", "k % 2 == 0", f"k < {rounds - 1}"))
    return (
        _tensors(
            X=((rows, _ragged(random, columns, 1) + columns * (rounds - 1)), "float32"), Y=((rows, columns), "float32")
        ),
        f"""
        with T.Kernel(1, threads={random.choice((32, 64, 128))}) as bx:
            s = T.alloc_shared(({rows}, {columns}), "float32")
            total = T.alloc_fragment(({rows}, {columns}), "float32")
            T.clear(total)
            for k in T.Pipelined({rounds}, num_stages={random.randint(0, 3)}):
                if {guard}:
                    T.copy(X[0, k * {columns}], s)
                    for i, j in T.Parallel({rows}, {columns}):
                        total[i, j] += {element}
            T.copy(total, Y)
        """,
    )


def gemm(random: Random) -> tuple[str, str]:
    m, n, k = random.choice((32, 64)), random.choice((32, 64)), random.choice((16, 32))
    height, width, depth = _ragged(random, m, 1), n, k * random.randint(1, 3)
    is_transposed, dtype = random.random() < 0.5, random.choice(("float16", "bfloat16"))
    order = slice(None, None, -1 if is_transposed else 1)
    return (
        _tensors(A=((height, depth), dtype), B=((depth, width)[order], dtype), C=((height, width), "float32")),
        f"""
        with T.Kernel(1, threads={random.choice((32, 64, 128))}) as bx:
            a = T.alloc_shared(({m}, {k}), "{dtype}")
            b = T.alloc_shared({(k, n)[order]}, "{dtype}")
            c = T.alloc_fragment(({m}, {n}), "float32")
            T.clear(c)
            for k in T.Pipelined({depth // k}, num_stages={random.randint(0, 3)}):
                T.copy(A[0, k * {k}], a)
                T.copy(B[{", ".join((f"k * {k}", "0")[order])}], b)
                T.gemm(a, b, c, transpose_B={is_transposed})
            T.copy(c, C[0, 0])
        """,
    )


def branches(random: Random) -> tuple[str, str]:
    size, shift, rounds = random.choice((32, 40, 64, 128, 200)), random.randint(1, 40), random.randint(1, 3)
    test = random.choice(("X[i] > 0", "i % 3 == 0", f"i < {size // 2}", "r == 0", "X[0] > X[1]"))
    return (
        _tensors(X=((size,), "int32"), Y=((rounds, size), "int32")),
        f"""
        with T.Kernel(1, threads={random.choice((32, 64, 128))}) as bx:
            s = T.alloc_shared(({size},), "int32")
            for r in T.{random.choice(("serial", "unroll"))}({rounds}):
                for i in T.Parallel({size}):
                    if {test}:
                        s[i] = X[i] % 100 + r
                    else:
                        s[i] = r
                for i in T.Parallel({size}):
                    Y[r, i] = s[(i + {shift}) % {size}]
        """,
    )


def gemm_then_reduction(random: Random) -> tuple[str, str]:
    m, n, k, rounds = random.choice((32, 64)), random.choice((32, 64)), random.choice((16, 32)), random.randint(1, 3)
    kind, dim = random.choice(("sum", "max", "absmax")), random.randint(0, 1)
    policy = random.choice(("Square", "FullRow", "FullCol"))
    return (
        _tensors(
            A=((m, k), "float16"), B=((_ragged(random, n, 1) + n * (rounds - 1), k), "float16"), Y=((m, n), "float32")
        ),
        f"""
        with T.Kernel(1, threads={random.choice((32, 64, 128))}) as bx:
            a = T.alloc_shared(({m}, {k}), "float16")
            b = T.alloc_shared(({n}, {k}), "float16")
            c = T.alloc_fragment(({m}, {n}), "float32")
            y = T.alloc_fragment(({m}, {n}), "float32")
            line = T.alloc_fragment(({(n, m)[dim]},), "float32")
            T.copy(A, a)
            T.clear(y)
            for k in T.Pipelined({rounds}, num_stages={random.randint(0, 2)}):
                T.copy(B[k * {n}, 0], b)
                T.gemm(a, b, c, transpose_B=True, clear_accum=True, policy=T.GemmWarpPolicy.{policy})
                T.reduce_{kind}(c, line, dim={dim})
                for i, j in T.Parallel({m}, {n}):
                    y[i, j] += c[i, j] - line[{"ji"[dim]}]
            T.copy(y, Y)
        """,
    )


def running_reduction(random: Random) -> tuple[str, str]:
    rows, columns, rounds = random.choice((1, 3, 4, 16)), random.choice((24, 32, 64, 128)), random.randint(1, 4)
    kind, dtype = random.choice(("sum", "max", "min")), random.choice(("float32", "float16", "bfloat16", "int32"))
    return (
        _tensors(X=((rows, columns * rounds), dtype), Y=((rows,), dtype)),
        f"""
        with T.Kernel(1, threads={random.choice((32, 64, 96, 128))}) as bx:
            x = T.alloc_{random.choice(("fragment", "shared"))}(({rows}, {columns}), "{dtype}")
            y = T.alloc_{random.choice(("fragment", "shared"))}(({rows},), "{dtype}")
            T.fill(y, {random.randint(0, 2)})
            for k in T.Pipelined({rounds}, num_stages={random.randint(0, 2)}):
                T.copy(X[0, k * {columns}], x)
                T.reduce_{kind}(x, y, dim=1, clear=False)
            T.copy(y, Y)
        """,
    )


def atomics(random: Random) -> tuple[str, str]:
    rows, columns, blocks = random.choice((1, 2, 8)), random.choice((6, 16, 32, 50, 128)), random.randint(1, 3)
    dtype, width = random.choice(("float32", "float16", "int32")), _ragged(random, columns, 1)
    elements = f"for i, j in T.Parallel({rows}, {columns}): T.atomic_add(Y[{{}}], x[i, j])".format
    update = random.choice(("T.atomic_add(Y[0, 0], x)", elements("i, j"), elements("0, j"), elements("i, j // 2")))
    return (
        _tensors(X=((blocks * rows, columns), dtype), Y=((rows, width), dtype)),
        f"""
        with T.Kernel({blocks}, threads={random.choice((32, 64, 128))}) as bx:
            x = T.alloc_{random.choice(("fragment", "shared"))}(({rows}, {columns}), "{dtype}")
            T.copy(X[bx * {rows}, 0], x)
            {update}
        """,
    )


def transpose(random: Random) -> tuple[str, str]:
    rows, columns = random.choice((4, 16, 24, 32)), random.choice((8, 32, 40, 64))
    height, width = _ragged(random, rows), _ragged(random, columns)
    dtype = random.choice(("float32", "float16", "int8"))
    return (
        _tensors(X=((height, width), dtype), Y=((width, height), dtype)),
        f"""
        with T.Kernel({-(-height // rows)}, threads={random.choice((32, 64, 128))}) as bx:
            s = T.alloc_shared(({rows}, {columns}), "{dtype}")
            t = T.alloc_{random.choice(("fragment", "shared"))}(({columns}, {rows}), "{dtype}")
            for k in T.Pipelined({-(-width // columns)}, num_stages={random.randint(0, 2)}):
                T.copy(X[bx * {rows}, k * {columns}], s)
                for j, i in T.Parallel({columns}, {rows}):
                    t[j, i] = s[i, j]
                T.copy(t, Y[k * {columns}, bx * {rows}])
        """,
    )


KINDS = (reduction, running_reduction, scan, pipeline, gemm, gemm_then_reduction, branches, atomics, transpose)


def drawn(seed: int) -> tuple[str, str]:
    """Return a program's text, and its architecture."""
    random = Random(seed)
    params, body = random.choice(KINDS)(random)
    return HEAD.format(params=params) + indent(dedent(body).lstrip("\n"), "    "), random.choice(("sm_80", "sm_90"))


def lowered(program: Path, architecture: str, dumps: Path) -> bool:
    """Write a program's dumps, and tell whether TileLang took it."""
    import tilelang
    from tilelang import tvm

    target = tvm.target.Target({"kind": "cuda", "arch": architecture})
    try:
        with tvm.transform.PassContext(opt_level=3, instruments=[tvm.ir.instrument.DumpIR(dumps)]), target:
            tilelang.lower(runpy.run_path(str(program))["main"], target=target)
    except Exception:  # it refuses in many ways
        return False
    return True


def outcome(seed: int, folder: Path, irtool: list[str]) -> str:
    (text, architecture), program, dumps = drawn(seed), folder / f"{seed}.py", folder / f"{seed}"
    program.write_text(text)
    found = "refused by TileLang"
    if lowered(program, architecture, dumps):
        result = subprocess.run([*irtool, "check", dumps, "--output-format", "json"], capture_output=True, text=True)
        functions = json.loads(result.stdout or "{}").get("functions")
        found = functions[0]["verdict"] if functions else f"exit {result.returncode}"
        if found == "finding":
            found = f"{functions[0]['findings'][0]['code']} at {functions[0]['first_bad'].partition('_')[2]}"
        if found != "ok":
            (folder / f"{seed}.txt").write_text(result.stderr)
            return found
    shutil.rmtree(dumps, ignore_errors=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--irtool", default="irtool", help="the command, which may be another environment's")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / "outcomes.txt"
    done = log.read_text().splitlines() if log.exists() else []
    for seed in range(len(done), options.programs):
        done.append(f"{seed} {outcome(seed, options.folder, shlex.split(options.irtool))}")
        log.write_text("\n".join(done) + "\n")
    for found, times in Counter(line.partition(" ")[2] for line in done).most_common():
        print(f"{times:5} {found}")


if __name__ == "__main__":
    main()
