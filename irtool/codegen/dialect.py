"""What one language of the C family spells in its own way, and the helpers that a file turns out to need."""

import re
from collections.abc import Mapping, Set
from string import Template
from typing import Final

from irtool.codegen.helpers import HELPERS
from irtool.ir.operation import operations
from irtool.ir.types import TFLOAT32, UINT32, UINT64, DType, require_runnable
from irtool.ops.math import Math

_KEYWORDS: Final = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq assert errno linux unix i386 stdin stdout stderr math_errhandling offsetof size_t std
    typeof_unqual memcpy signbit status
"""


_CLAIMED: Final = re.compile(
    r"""[A-Z][A-Z0-9_]+[A-Z]\d*                                      # macros
      | [MLP]_(?:[A-Z0-9_]+[fl]?\d*x?|tmpnam|tmpdir|ctermid|cuserid)  # glibc's other macros
      | [a-z][a-z0-9_]{2,}_(?:(?:[iuf]|[bt]f)(?:8|16|32|64)|[iu][24]|bool|e\dm\d\w*)  # helpers
    """,
    re.VERBOSE,
)


class Dialect:
    """`helpers` adds to the ones that all languages share. Only those that are used are printed.

    `inline` begins a helper's definition, and `unused` marks a declaration, given its text and its name.
    `has_halves` says that the language computes in float16 and bfloat16. A type that it cannot convert has the
    helpers `widen` and `narrow`.
    """

    def __init__(
        self,
        language: str,
        types: Mapping[str, str],
        helpers: Mapping[str, str],
        reserved: Set[str],
        *,
        inline: str,
        unused: str,
        has_halves: bool,
    ) -> None:
        self._types = types
        self.helpers = {**HELPERS, **helpers}
        for op in operations().values():
            for key, text in op.helpers.items():
                if key.rpartition(" ")[0] in ("", language):
                    self.helpers[key.rpartition(" ")[2]] = text
        self._inline = inline
        self.unused = unused
        self.has_halves = has_halves
        self._defined: set[str] = set()
        self.definitions: list[str] = []
        self.used_types: set[str] = set()
        math = {op.name + suffix for op in operations().values() if isinstance(op, Math) for suffix in ("", "f")}
        self._untyped = untyped = {key for key, text in self.helpers.items() if ":" not in key and "$T" not in text}
        self.reserved = frozenset((*_KEYWORDS.split(), *reserved, *math, *types.values(), *untyped))

    def type(self, dtype: DType) -> str:
        """Return the type of a scalar, or of a vector's lanes."""
        require_runnable(dtype)
        self.used_types.add(dtype.scalar.name)
        return self._types[dtype.scalar.name]

    def template(self, name: str, *dtypes: DType) -> str | None:
        """Return a helper's text for the first of some types, if it has one."""
        keys = [f"{name}:{kind}" for dtype in dtypes[:1] for kind in (dtype, "half" if dtype.is_half else dtype.kind)]
        return next((self.helpers[key] for key in (*keys, name) if key in self.helpers), None)

    def helper(self, name: str, *dtypes: DType) -> str:
        """Return the name of a helper for some types. The first use defines it, after those that it calls."""
        spelled = "_".join([name, *map(_short, dtypes)])
        if spelled not in self._defined:
            self._defined.add(spelled)
            template = self.template(name, *dtypes)
            assert template is not None
            fields = {"inline": self._inline, "name": spelled}
            if dtypes:
                first, last = dtypes[0], dtypes[-1]
                fields |= {"T": self.type(first), "To": self.type(last), "bits": str(first.bits)}
                fields |= {"U": self.type(UINT64 if first.bits == 64 else UINT32)}
                fields |= {"Bits": self._types[f"uint{first.bits}"]}
                fields |= {
                    "lowest": f"{last.lowest}.0",
                    "limit": f"{last.highest + 1}.0",
                    "highest": f"{last.highest}{'U' * (last.kind == 'uint')}",
                }
            self.definitions.append(self.with_helpers(Template(template).substitute(fields), *dtypes[:1]))
        return spelled

    def with_helpers(self, text: str, *dtypes: DType) -> str:
        """Define each helper that a text calls as `@name`, for some types if it takes any, and put its name there."""
        return re.sub(r"@(\w+)", lambda call: self.helper(call[1], *dtypes * (call[1] not in self._untyped)), text)


def _short(dtype: DType) -> str:
    if dtype.scalar is TFLOAT32:
        return "tf32"
    if dtype.is_minifloat:
        return dtype.scalar.name.partition("_")[2]
    return "bool" if dtype.is_bool else f"{'bf' if dtype.kind == 'bfloat' else dtype.kind[0]}{dtype.bits}"


def identifier(name: str) -> str:
    """Return a name that is ASCII, and that neither the compiler nor a header's macro can have claimed."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):04x}", name)
    if name.startswith(("_", "cuda")):
        name = f"v{name}"
    return f"{name}_" if _CLAIMED.fullmatch(name) else name
