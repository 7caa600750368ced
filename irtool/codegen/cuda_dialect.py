"""CUDA's types, and the helper functions that an emitted file may begin with."""

from typing import Final

from irtool.codegen import float8, narrow_types
from irtool.codegen.dialect import Dialect
from irtool.ir.types import MINIFLOATS

_FLOAT8S: Final = {"float8_e4m3fn": "__nv_fp8_e4m3", "float8_e4m3": "__nv_fp8_e4m3", "float8_e5m2": "__nv_fp8_e5m2"}
STRUCTS: Final = tuple(name for name in MINIFLOATS if name not in _FLOAT8S)
"""The types that CUDA lacks, or that only its latest versions have."""
_TYPES: Final = {
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    **_FLOAT8S,
    **{name: name for name in STRUCTS},
    **narrow_types.TYPES,
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "handle": "void*",
}
QUIET: Final = "#pragma nv_diag_suppress 39, 186, 514, 549  // what the IR allows: x / 0, a sure test, a dropped value"
HEADERS: Final = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h", **dict.fromkeys(_FLOAT8S, "cuda_fp8.h")}


def _on_both(signature: str, device: str, host: str) -> str:
    return f"$inline {signature} {{\n#ifdef __CUDA_ARCH__\n  return {device};\n#else\n  return {host};\n#endif\n}}"


_HELPERS: Final = {
    "infinity": _on_both("float $name()", "__int_as_float(0x7f800000)", "INFINITY"),
    "not_a_number": _on_both("float $name()", "__int_as_float(0x7fffffff)", "NAN"),
    "choose": "$inline $T $name(bool test, $T a, $T b) { return test ? a : b; }",
    "count_bits": _on_both("int $name(unsigned long long a)", "__popcll(a)", "__builtin_popcountll(a)"),
    **float8.helpers(STRUCTS),
    **narrow_types.HELPERS,
    "Vector": """template <class T, int N>
struct alignas(N & (N - 1) ? alignof(T) : sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];
  __device__ T& operator[](int lane) { return lanes[lane]; }
  __device__ const T& operator[](int lane) const { return lanes[lane]; }
};""",
    "load": """template <int N, class T>
__device__ inline @Vector<T, N> load(const T* from) { return *(const Vector<T, N>*)from; }""",
    "store": """template <int N, class T>
__device__ inline void store(T* to, @Vector<T, N> value) { *(Vector<T, N>*)to = value; }""",
}

_BUILT_IN: Final = "threadIdx blockIdx blockDim gridDim warpSize dim3 stream launch dynamic_shared Workspace"


def cuda_dialect() -> Dialect:
    return Dialect(
        "cuda",
        _TYPES,
        _HELPERS,
        set(_BUILT_IN.split()),
        inline="__host__ __device__ inline",
        unused="[[maybe_unused]] {0}",
        has_halves=True,
    )
