"""The functions that give C and CUDA the IR's meaning, where their own operators differ or are undefined.

A key is a name, perhaps with the type or the kind of type that the text is for. In a text, `$name` is its own name,
`$T` its type, `$U` an unsigned type that is as wide, and `$To` the result of a conversion. `@other` is a helper
that has no type.
"""

from typing import Final


def float_extreme(op: str) -> str:
    """Return the statement that picks the larger or the smaller float. NaN stays, and -0.0 is below 0.0."""
    wins, sign = (">", "b") if op == "max" else ("<", "a")
    return f"return a != a || b != b ? ($T)@not_a_number() : a {wins} b || (a == b && signbit({sign})) ? a : b;"


def _extremes(op: str) -> dict[str, str]:
    return {
        op: f"$inline $T $name($T a, $T b) {{ return a {'>' if op == 'max' else '<'} b ? a : b; }}",
        f"{op}:float": f"""// Unlike f{op}, this keeps a NaN.
$inline $T $name($T a, $T b) {{
  {float_extreme(op)}
}}""",
    }


HELPERS: Final = {
    **_extremes("max"),
    **_extremes("min"),
    "abs:int": "$inline $T $name($T a) { return a < 0 ? ($T)(0 - ($U)a) : a; }",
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
    "popcount": """$inline $T $name($T a) {
  return ($T)@count_bits((unsigned long long)a << (64 - $bits));
}""",
    "sigmoid:float32": "$inline float $name(float x) { return 1.0f / (1.0f + expf(-x)); }",
    "sigmoid:float64": "$inline double $name(double x) { return 1.0 / (1.0 + exp(-x)); }",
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
