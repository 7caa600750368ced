"""tfloat32, and the types of less than a byte, in plain C. A value of those takes a byte; memory is packed."""

from collections.abc import Container
from typing import Final

from irtool.ir.types import SUB_BYTE_INTEGERS

TYPES: Final = {
    **{name: f"{'un' * name.startswith('u')}signed char" for name in SUB_BYTE_INTEGERS},
    "tfloat32": "tfloat32",
}

_PLACE: Final = "const int shift = (int)(at % (8 / $bits)) * $bits, mask = (1 << $bits) - 1;"

HELPERS: Final = {
    "wrap:int": """$inline $T $name(int x) {
  const int half = 1 << ($bits - 1);
  return ($T)(((x + half) & (2 * half - 1)) - half);
}""",
    "wrap:uint": "$inline $T $name(int x) { return ($T)(x & ((1 << $bits) - 1)); }",
    "unpack": f"""$inline $T $name(const void* memory, long long at) {{
  {_PLACE}
  const unsigned char code = (unsigned char)(((const unsigned char*)memory)[at / (8 / $bits)] >> shift & mask);
  $T value;
  memcpy(&value, &code, 1);
  return value;
}}""",
    "pack": f"""$inline void $name(void* memory, long long at, $T value, bool is_shared) {{
  {_PLACE}
  unsigned char *const byte = (unsigned char*)memory + at / (8 / $bits), code;
  memcpy(&code, &value, 1);
#ifdef __CUDA_ARCH__
  if (is_shared) {{  // another thread may be storing to the rest of the byte
    const int within = (int)((size_t)byte & 3);
    atomicAnd((unsigned*)(byte - within), ~((unsigned)mask << (8 * within + shift)));
    atomicOr((unsigned*)(byte - within), (unsigned)(code & mask) << (8 * within + shift));
    return;
  }}
#endif
  (void)is_shared;
  *byte = (unsigned char)((*byte & ~(mask << shift)) | (code & mask) << shift);
}}""",
    "widen:tfloat32": """$inline float $name(tfloat32 x) {
  const unsigned bits = x.bits & 0xffffe000u;
  float wide;
  memcpy(&wide, &bits, sizeof wide);
  return wide;
}""",
    "narrow:tfloat32": """$inline tfloat32 $name(float x) {
  unsigned bits;
  memcpy(&bits, &x, sizeof bits);
  const tfloat32 made = {x != x ? 0x7fc00000u : (bits + 0x1000u) & 0xffffe000u};  // ties go away from zero
  return made;
}""",
}


def typedefs(used: Container[str]) -> list[str]:
    return ["typedef struct { unsigned bits; } tfloat32;"] * ("tfloat32" in used)
