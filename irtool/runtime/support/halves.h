// Stands for cuda_fp16.h, cuda_bf16.h and cuda_fp8.h. irtool writes conversions.h from the helpers of its C target.
#pragma once
#include "emulator.h"

namespace __emulator {

#include "conversions.h"

template <class Bits, auto narrow, auto widen>
struct Narrow {
  Bits bits;
  Narrow() = default;
  explicit Narrow(float value) : bits(narrow(value)) {}
  explicit Narrow(double value) : bits(narrow(value)) {}
  explicit operator float() const { return widen(bits); }
};

template <class Bits, auto narrow, auto widen>
struct Half : Narrow<Bits, narrow, widen> {
  using Narrow<Bits, narrow, widen>::Narrow;

#define IRTOOL_OPERATOR(Result, op) \
  friend Result operator op(Half a, Half b) { return Result((float)a op (float)b); }
  IRTOOL_OPERATOR(Half, +)
  IRTOOL_OPERATOR(Half, -)
  IRTOOL_OPERATOR(Half, *)
  IRTOOL_OPERATOR(bool, ==)
  IRTOOL_OPERATOR(bool, !=)
  IRTOOL_OPERATOR(bool, <)
  IRTOOL_OPERATOR(bool, <=)
  IRTOOL_OPERATOR(bool, >)
  IRTOOL_OPERATOR(bool, >=)

  friend Half __hmax_nan(Half a, Half b) { return Half(max_f32((float)a, (float)b)); }
  friend Half __hmin_nan(Half a, Half b) { return Half(min_f32((float)a, (float)b)); }
};

}  // namespace __emulator

using __half = __emulator::Half<__emulator::float16, __emulator::narrow_f16, __emulator::widen_f16>;
using __nv_bfloat16 = __emulator::Half<__emulator::bfloat16, __emulator::narrow_bf16, __emulator::widen_bf16>;
using __nv_fp8_e4m3 = __emulator::Narrow<__emulator::float8_e4m3fn, __emulator::narrow_e4m3fn, __emulator::widen_e4m3fn>;
using __nv_fp8_e5m2 = __emulator::Narrow<__emulator::float8_e5m2, __emulator::narrow_e5m2, __emulator::widen_e5m2>;
IRTOOL_SHUFFLES(__half)
IRTOOL_SHUFFLES(__nv_bfloat16)
