"""Random numbers, as cuRAND's Philox4x32-10 generator gives them. Each thread has a generator of its own."""

import math
from collections.abc import Sequence
from typing import Any, Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.nodes import Access, Alloc, Const, Expr, If, Let, Store, Var
from irtool.ir.traverse import expressions, subexpressions
from irtool.ir.types import BOOL, FLOAT32, FLOAT64, UINT32, UINT64, DType
from irtool.ops.arithmetic import Elementwise
from irtool.ops.expanded import Expanded, Site, named

_GENERATOR: Final = "curandStatePhilox4_32_10_t"
_MULTIPLIERS: Final = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS: Final = (0x9E3779B9, 0xBB67AE85)
_ROUNDS: Final = 10
_LOW: Final = 0xFFFFFFFF


class Philox(Elementwise):
    def result_type(self, args: Sequence[Expr]) -> DType:
        return UINT32

    def misuse(self, args: Sequence[Expr], result: DType) -> str:
        return "" if result is UINT32 and all(arg.dtype is UINT64 for arg in args) else "takes three uint64"


def _philox(np: Any, seed: Any, sequence: Any, position: Any) -> Any:
    """The counter is the position's quarter and the sequence. Its four words come out one at a time."""
    (a, b), (c, d), keys = ((each & _LOW, each >> 32) for each in (position >> 2, sequence, seed))
    for turn in range(_ROUNDS):
        low, high = ((key + turn * step) & _LOW for key, step in zip(keys, _KEY_STEPS, strict=True))
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = second >> 32 ^ b ^ low, second & _LOW, first >> 32 ^ d ^ high, first & _LOW
    return np.choose((position & 3).astype(int), (a, b, c, d)).astype(np.uint32)


PHILOX: Final = Philox(
    name="philox",
    summary="Of (seed, sequence, position): the generator's word there",
    arity=3,
    unifies=False,
    array=_philox,
    helpers={
        "philox": f"""$inline unsigned $name($T seed, $T sequence, $T position) {{
  unsigned a = (unsigned)(position >> 2), b = (unsigned)(position >> 34);
  unsigned c = (unsigned)sequence, d = (unsigned)(sequence >> 32);
  for (unsigned turn = 0; turn < {_ROUNDS}; ++turn) {{
    const $T first = ($T)a * {_MULTIPLIERS[0]:#x}u, second = ($T)c * {_MULTIPLIERS[1]:#x}u;
    a = (unsigned)(second >> 32) ^ b ^ ((unsigned)seed + turn * {_KEY_STEPS[0]:#x}u);
    c = (unsigned)(first >> 32) ^ d ^ ((unsigned)(seed >> 32) + turn * {_KEY_STEPS[1]:#x}u);
    b = (unsigned)second;
    d = (unsigned)first;
  }}
  return position & 2 ? (position & 1 ? d : c) : (position & 1 ? b : a);
}}"""
    },
)


def _generator(site: Site) -> list[Access]:
    return [site.state(f"rng_{name}", UINT64) for name in ("seed", "sequence", "position")]


def _start(site: Site, seed: Expr, sequence: Expr, offset: Expr, generator: str = _GENERATOR) -> None:
    if generator != _GENERATOR:
        advice = f"only {_GENERATOR} is"
        raise Diagnostic("unsupported", f"the generator {generator} is not supported", site.span, help=advice)
    for cell, value in zip(_generator(site), (seed, sequence, offset), strict=True):
        site.run(Store(cell, build.cast(value, UINT64), site.span))
    site.run(Store(site.state("rng_has_spare", BOOL), build.FALSE, site.span))


def _word(site: Site) -> Expr:
    *_, position = cells = _generator(site)
    word = named(site, "word", build.apply(PHILOX.name, *cells))
    site.run(Store(position, build.add(position, 1), site.span))
    return word


def _scaled(word: Expr, top: float = 1.0) -> Expr:
    """Return a float32 above 0, and `top` at most."""
    step = top / 2**32
    return build.add(build.mul(build.cast(word, FLOAT32), Const(step, FLOAT32)), Const(step / 2, FLOAT32))


def _normal(site: Site) -> Expr:
    """The Box-Muller transform gives two at a time, and the second is kept for the next call."""
    (seed, sequence, position), span = _generator(site), site.span
    has_spare, spare = site.state("rng_has_spare", BOOL), site.state("rng_spare", FLOAT32)
    drawn, radius, angle = build.register("normal", FLOAT32), Var("radius", FLOAT32), Var("angle", FLOAT32)
    first, second = (build.apply(PHILOX.name, seed, sequence, build.add(position, at)) for at in (0, 1))
    pair = (
        Let(radius, build.apply("sqrt", build.mul(build.apply("log", _scaled(first)), -2)), span),
        Let(angle, _scaled(second, math.tau), span),
        Store(drawn, build.mul(build.apply("sin", angle), radius), span),
        Store(spare, build.mul(build.apply("cos", angle), radius), span),
        Store(position, build.add(position, 2), span),
    )
    site.run(Alloc(drawn.buffer, span), If(has_spare, (Store(drawn, spare, span),), pair, span))
    site.run(Store(has_spare, build.negate(has_spare), span))
    return drawn


def _float(site: Site, distribution: str) -> Expr:
    """The text does not say whether it is a float32 or a float64."""
    if any(each.dtype is FLOAT64 for each in subexpressions(*expressions(site.statement))):
        raise Diagnostic("unsupported", "random numbers of 64 bits are not supported", site.span)
    if distribution not in ("uniform", "normal"):
        raise Diagnostic("unsupported", f"the distribution `{distribution}` is not supported", site.span)
    return _normal(site) if distribution == "normal" else _scaled(_word(site))


OPERATIONS: Final = (
    Expanded(
        name="rng_init",
        summary="Starts the thread's generator at a seed, a sequence and an offset",
        forms="iiis",
        optional=1,
        expand=_start,
    ),
    Expanded(name="rng_rand", summary="Its next uint32", result=UINT32, expand=_word),
    Expanded(
        name="rng_rand_float",
        summary='Its next float32, which is "uniform" in (0, 1] or "normal"',
        forms="s",
        result=FLOAT32,
        expand=_float,
    ),
    PHILOX,
)
