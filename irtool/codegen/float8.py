"""The floats of 8 or 4 bits as structs of their bits, with conversions in plain C, where a language lacks them."""

from collections.abc import Container, Iterable

from irtool.ir.float_formats import FORMATS, FloatFormat


def typedefs(names: Iterable[str], used: Container[str]) -> list[str]:
    return [f"typedef struct {{ unsigned char bits; }} {name};" for name in names if name in used]


def helpers(names: Iterable[str]) -> dict[str, str]:
    """Return `widen` and `narrow` for some types, in the form of `irtool.codegen.helpers`."""
    found = {}
    for name in names:
        form = FORMATS[name]
        widen, narrow = (_widen, _narrow) if form.is_signed else (_widen_scale, _narrow_scale)
        found[f"widen:{name}"] = f"$inline float $name($T x) {{\n{widen(form)}\n}}"
        found[f"narrow:{name}"] = f"""$inline $T $name(double x) {{
{narrow(form)}
  const $T made = {{(unsigned char)(x != x ? {form.nan_code:#x} : code)}};
  return made;
}}"""
    return found


def _widen(form: FloatFormat) -> str:
    one, has_infinity = 1 << form.fraction, form.specials == "ieee"
    is_nan = "x.bits == 0x80" if form.specials == "fnuz" else f"code > {form.highest_code + has_infinity:#x}"
    sign = 1 << form.bits - 1
    infinite = f"code > {form.highest_code:#x} ? @infinity() : " * has_infinity
    return f"""  const int code = x.bits & {sign - 1:#x}, exponent = code < {one} ? 1 : code / {one};
  if ({is_nan}) return @not_a_number();
  const float size = {infinite}ldexpf((float)(code - (exponent - 1) * {one}), exponent - {form.bias + form.fraction});
  return x.bits & {sign:#x} ? -size : size;"""


def _narrow(form: FloatFormat) -> str:
    is_negative = "signbit(x) && code" if form.specials == "fnuz" else "signbit(x)"
    return f"""  const double size = fmin(fabs(x), {form.highest});  // it saturates
  int exponent;
  frexp(fmax(size, {form.least_normal}), &exponent);
  int code = (int)nearbyint(ldexp(size, {form.fraction + 1} - exponent));  // ties go to even
  code += (exponent + {form.bias - 2}) * {1 << form.fraction};
  if ({is_negative}) code |= {1 << form.bits - 1:#x};"""


def _widen_scale(form: FloatFormat) -> str:
    return f"  return x.bits == {form.nan_code:#x} ? @not_a_number() : ldexpf(1.0f, x.bits - {form.bias});"


def _narrow_scale(form: FloatFormat) -> str:
    return f"""  int exponent;
  const double fraction = frexp(fmax(fmin(fabs(x), 0x1p{form.bias}), 0x1p-{form.bias}), &exponent);
  const int code = exponent + {form.bias} - (fraction == 0.5);  // it rounds up"""
