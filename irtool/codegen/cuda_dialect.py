"""CUDA's types, and the helper functions that an emitted file may begin with."""

from typing import Final

from irtool.codegen.dialect import Dialect
from irtool.codegen.helpers import float_extreme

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
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "handle": "void*",
}
QUIET: Final = "#pragma nv_diag_suppress 39, 186, 514, 549  // what the IR allows: x / 0, a sure test, a dropped value"
HEADERS: Final = {"float16": "cuda_fp16.h", "bfloat16": "cuda_bf16.h"}


def _on_both(signature: str, device: str, host: str) -> str:
    return f"$inline {signature} {{\n#ifdef __CUDA_ARCH__\n  return {device};\n#else\n  return {host};\n#endif\n}}"


def _extremes(op: str) -> dict[str, str]:
    return {
        f"{op}:half": f"$inline $T $name($T a, $T b) {{ return __h{op}_nan(a, b); }}",
        f"{op}:float32": f"""// Unlike f{op}, this keeps a NaN.
$inline float $name(float a, float b) {{
#if __CUDA_ARCH__ >= 800
  asm("{op}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  {float_extreme(op)}
#endif
}}""",
    }


def _in_ptx(definition: str) -> str:
    return f"#ifndef __IRTOOL_EMULATOR__  // which has its own\n__device__ inline {definition}\n#endif"


_SHARED: Final = '"r"((unsigned)__cvta_generic_to_shared(barrier))'
_HELPERS: Final = {
    "mbarrier_init": _in_ptx(f"""void $name(unsigned long long* barrier, unsigned count) {{
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: {_SHARED}, "r"(count) : "memory");
}}"""),
    "mbarrier_fence": _in_ptx(
        """void $name() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }"""
    ),
    "mbarrier_arrive": _in_ptx(f"""void $name(unsigned long long* barrier) {{
  asm volatile("{{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }}"
               :: {_SHARED} : "memory");
}}"""),
    "mbarrier_wait": _in_ptx(f"""void $name(unsigned long long* barrier, unsigned parity) {{
  for (unsigned passed = 0; !passed;) {{
#if __CUDA_ARCH__ >= 900
    asm volatile("{{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }}"
                 : "=r"(passed) : {_SHARED}, "r"(parity & 1) : "memory");
#else
    asm volatile("{{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }}"
                 : "=r"(passed) : {_SHARED}, "r"(parity & 1) : "memory");
#endif
  }}
}}"""),
    "elect_one": _in_ptx("""bool $name(unsigned mask) {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, %1; selp.u32 %0, 1, 0, p; }" : "=r"(elected) : "r"(mask));
  return elected;
}"""),
    "infinity": _on_both("float $name()", "__int_as_float(0x7f800000)", "INFINITY"),
    "not_a_number": _on_both("float $name()", "__int_as_float(0x7fffffff)", "NAN"),
    **_extremes("max"),
    **_extremes("min"),
    "choose": "$inline $T $name(bool test, $T a, $T b) { return test ? a : b; }",
    "count_bits": _on_both("int $name(unsigned long long a)", "__popcll(a)", "__builtin_popcountll(a)"),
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
        _TYPES,
        _HELPERS,
        set(_BUILT_IN.split()),
        inline="__host__ __device__ inline",
        unused="[[maybe_unused]] {0}",
        has_halves=True,
    )
