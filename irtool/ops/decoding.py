"""The C functions with which TileLang's examples unpack weights of 4 bits. A printed kernel omits their source."""

from functools import partial
from typing import Final

from irtool.diagnostics import Diagnostic
from irtool.ir import build
from irtool.ir.addressing import element_after
from irtool.ir.nodes import Access, Call, Const, Expr, Store
from irtool.ir.types import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, DType
from irtool.ops.expanded import Expanded, Site, named

_EIGHT: Final = Const(8, INT32)
_MOST_WORDS: Final = 64


def _bytes(site: Site, first: Access, target: Access, dtype: DType, count: int) -> list[Expr]:
    if first.dtype.name not in ("int8", "uint8") or target.dtype is not dtype or not 0 < count <= 4 * _MOST_WORDS:
        message = f"this is supported only from bytes to {dtype}, for a constant count"
        raise Diagnostic("unsupported", message, site.span)
    loads = (element_after(first, Const(at, INT32)) for at in range(count))
    return [named(site, "byte", build.cast(build.cast(each, UINT8), INT32)) for each in loads]


def _field(word: Expr, shift: int, mask: int) -> Expr:
    return build.binary("&", build.binary(">>" if shift > 0 else "<<", word, abs(shift)), mask)


def _integers(bias: int, site: Site, first: Access, target: Access, count: Expr = _EIGHT) -> None:
    """A word's low half has the even elements, and its high half the odd ones."""
    given = _bytes(site, first, target, FLOAT16, 4 * (build.int_value(count) in (2, 4, 6, 8)))
    for at in range(build.int_value(count) or 0):
        code = _field(given[at % 2 * 2 + at // 4], at // 2 % 2 * 4, 15)
        site.run(Store(element_after(target, Const(at, INT32)), build.cast(build.sub(code, bias), FLOAT16), site.span))


def _floats(site: Site, first: Access, target: Access, words: Expr = _EIGHT) -> None:
    """Each two bytes, the high one first, hold four float4, placed so that shifts make each a tiny bfloat16."""
    given = _bytes(site, first, target, BFLOAT16, 4 * (build.int_value(words) or 0))
    for at, (high, low) in enumerate(zip(given[::2], given[1::2], strict=True)):
        pair = named(site, "pair", build.add(build.mul(high, 256), low))
        last = build.add(build.add(_field(pair, -1, 0x8000), _field(pair, 3, 0x180)), _field(pair, 7, 0x40))
        for within, bits in enumerate((*(_field(pair, -shift, 0x81C0) for shift in (0, 3, 6)), last)):
            tiny = Call("reinterpret", (build.binary("<<", bits, 16),), FLOAT32)
            value = build.cast(build.mul(tiny, Const(2.0**126, FLOAT32)), BFLOAT16)
            site.run(Store(element_after(target, Const(4 * at + within, INT32)), value, site.span))


OPERATIONS: Final = (
    *(
        Expanded(
            name=f"decode_i4{sign}_to_f16",
            spellings=(f"call_extern:decode_i4{sign}_to_f16",),
            summary="Eight interleaved integers to float16: as they are, or less 8",
            forms="ppi",
            optional=1,
            expand=partial(_integers, bias),
        )
        for sign, bias in (("u", 0), ("s", 8))
    ),
    Expanded(
        name="decode_fp4_to_bf16_twiddling",
        spellings=("call_extern:decode_fp4_to_bf16_twiddling",),
        summary="So many words, of eight float4 each, to bfloat16",
        forms="ppi",
        optional=1,
        expand=_floats,
    ),
)
