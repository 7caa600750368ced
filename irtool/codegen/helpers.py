"""The functions that give C and CUDA the IR's meaning, where their own operators differ or are undefined.

A key is a name, perhaps with the type or the kind of type that the text is for. In a text, `$name` is its own name,
`$T` its type, `$Bits` the unsigned type of its width, `$U` the one that C computes in, and `$To` the result of a
conversion. `@other` is another helper. An operation's record holds its own helpers; there, a key may start with the
one language that it is for.
"""

from typing import Final

HELPERS: Final = {
    "trunc_div": "$inline $T $name($T a, $T b) { return b ? a / b : 0; }",
    "trunc_mod": "$inline $T $name($T a, $T b) { return b ? a % b : 0; }",
    "trunc_div:int": """$inline $T $name($T a, $T b) {
  return b == 0 || b == -1 ? ($T)(($U)a * ($U)b) : a / b;
}""",
    "trunc_mod:int": """$inline $T $name($T a, $T b) {
  return b == 0 || b == -1 ? 0 : a % b;
}""",
    "floor_div": """$inline $T $name($T a, $T b) {
  if (b == 0 || b == -1) return ($T)(($U)a * ($U)b);  // a / b could trap
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}""",
    "floor_mod": """$inline $T $name($T a, $T b) {
  if (b == 0 || b == -1) return 0;  // a % b could trap
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}""",
    "shift_left": """$inline $T $name($T a, $T b) {
  return ($U)b < $bits ? ($T)(($U)a << b) : 0;
}""",
    "shift_right": """$inline $T $name($T a, $T b) {
  return ($U)b < $bits ? a >> b : a >> ($bits - 1) >> 1;
}""",
    "saturate": """$inline $To $name($T x) {
  if (x >= ($T)$limit) return $highest;
  return x != x ? 0 : ($To)(x < ($T)$lowest ? ($T)$lowest : x);
}""",
    "bits": """$inline $To $name($T from) {
  $To to;
  memcpy((void*)&to, &from, sizeof to);
  return to;
}""",
}
