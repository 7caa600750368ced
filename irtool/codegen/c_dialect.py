"""C11's types, and the helper functions that only it needs. It has no narrow floats, so a struct holds their bits."""

from collections.abc import Container
from typing import Final

from irtool.codegen import float8, narrow_types
from irtool.codegen.dialect import Dialect
from irtool.ir.types import MINIFLOATS

_TYPES: Final = {
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float16": "float16",
    "bfloat16": "bfloat16",
    **{name: name for name in MINIFLOATS},
    **narrow_types.TYPES,
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "handle": "void*",
}

QUIET: Final = """// The IR allows a test with one outcome, and a store that changes nothing.
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wtautological-compare"
#pragma clang diagnostic ignored "-Wself-assign"
#elif defined(__GNUC__)
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wbool-compare"
#endif"""

_HELPERS: Final = {
    "infinity": "$inline float $name(void) { return INFINITY; }",
    "not_a_number": "$inline float $name(void) { return NAN; }",
    "count_bits": """$inline int $name(unsigned long long a) {
  int count = 0;
  for (; a; a &= a - 1) ++count;
  return count;
}""",
    "widen:float16": """$inline float $name(float16 half) {
  uint32_t bits = (uint32_t)(half.bits & 0x7fff) << 13;
  float size;
  if (bits >= 0x7c00 << 13) bits |= 0x7f800000;  // infinite, or not a number
  memcpy(&size, &bits, sizeof size);
  return (half.bits >> 15 ? -size : size) * 0x1p112f;
}""",
    "narrow:float16": """$inline float16 $name(double x) {
  const double size = fabs(x);
  uint64_t bits;
  memcpy(&bits, &size, sizeof bits);
  if (!(size < 65520.0)) bits = size != size ? 0x7e00 : 0x7c00;
  else if (size < 0x1p-14) bits = (uint64_t)nearbyint(size * 0x1p24);
  else bits = ((bits + 0x1ffffffffffULL + (bits >> 42 & 1)) >> 42) - (1008 << 10);  // ties go to even
  const float16 half = {(uint16_t)(signbit(x) ? bits | 0x8000 : bits)};
  return half;
}""",
    "widen:bfloat16": """$inline float $name(bfloat16 half) {
  const uint32_t bits = (uint32_t)half.bits << 16;
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}""",
    "narrow:bfloat16": """$inline bfloat16 $name(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  const bfloat16 half = {(uint16_t)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};  // ties go to even
  return half;
}""",
    **float8.helpers(MINIFLOATS),
    **narrow_types.HELPERS,
    # Memory of one type may be used as another only through its bytes.
    "read": """$inline $T $name(const void* memory, int64_t at) {
  $T value;
  memcpy(&value, (const char*)memory + at * sizeof value, sizeof value);
  return value;
}""",
    "write": """$inline void $name(void* memory, int64_t at, $T value) {
  memcpy((char*)memory + at * sizeof value, &value, sizeof value);
}""",
}


def c_dialect() -> Dialect:
    return Dialect(
        "c", _TYPES, _HELPERS, {"calloc", "free"}, inline="static inline", unused="{0} (void){1};", has_halves=False
    )


def struct_types(used: Container[str]) -> list[str]:
    halves = (name for name in ("float16", "bfloat16") if name in used)
    others = float8.typedefs(MINIFLOATS, used) + narrow_types.typedefs(used)
    return [f"typedef struct {{ uint16_t bits; }} {name};" for name in halves] + others
