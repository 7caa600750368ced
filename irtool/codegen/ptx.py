"""Wraps one PTX instruction in a function, whose operands are pointers to a lane's registers, addresses and values."""

import re
from typing import Final

from irtool.ir.types import FLOAT32, FLOAT64
from irtool.ops.pointer import Ptx, PtxOperand

_REGISTERS: Final = {None: ("unsigned", "r"), FLOAT32: ("float", "f"), FLOAT64: ("double", "d")}

_IN_SHARED: Final = '"r"((unsigned)__cvta_generic_to_shared({}))'
_IN_GLOBAL: Final = '"l"(__cvta_generic_to_global({}))'


def parameters_of(ptx: Ptx) -> list[PtxOperand]:
    return [operand for operand in dict.fromkeys(ptx.operands) if operand.kind != "constant"]


def helper_name(ptx: Ptx) -> str:
    extras = [
        str(each.size) if each.kind == "constant" else each.name for each in ptx.operands if each.name[:5] == "bytes"
    ]
    return "_".join([*re.sub(r"\.(sync|aligned)\b", "", ptx.mnemonic).split("."), *extras, "ptx"])


def helper_text(ptx: Ptx, written: set[str], shared: set[str]) -> str:
    """`written` names the operands that it stores to, and `shared` the addresses in shared memory.

    An operand that it lists twice is read as well. The emulator runs the instruction by its mnemonic.
    """
    before, after, outputs, inputs, texts = list[str](), list[str](), list[str](), list[str](), dict[str, str]()
    operands = list(dict.fromkeys(ptx.operands))
    for operand in sorted(operands, key=lambda each: not (each.kind == "registers" and each.name in written)):
        name, first = operand.name, len(outputs) + len(inputs)
        if operand.kind == "registers":
            kind, letter = _REGISTERS[operand.dtype]
            way = "" if name not in written else "+" if ptx.operands.count(operand) > 1 else "="
            before.append(
                f"{kind} {name}_[{operand.size}];" + f" memcpy({name}_, {name}, sizeof {name}_);" * (way != "=")
            )
            after += [f"memcpy({name}, {name}_, sizeof {name}_);"] * bool(way)
            (outputs if way else inputs).extend(f'"{way}{letter}"({name}_[{at}])' for at in range(operand.size))
            texts[name] = "{" + ", ".join(f"%{first + at}" for at in range(operand.size)) + "}"
        elif operand.kind == "constant":
            texts[name] = str(operand.size)
        elif operand.kind == "value":
            inputs.append(f'"r"({name})')
            texts[name] = f"%{first}"
        else:
            inputs.append((_IN_SHARED if name in shared else _IN_GLOBAL).format(name))
            texts[name] = f"[%{first}]"
    signature = ", ".join(
        f"unsigned {each.name}" if each.kind == "value" else f"{'const ' * (each.name not in written)}void* {each.name}"
        for each in parameters_of(ptx)
    )
    emulated = ", ".join(str(each.size) if each.kind == "constant" else each.name for each in ptx.operands)
    clobber = ' : "memory"' * any(each.kind == "address" for each in operands)
    lines = (
        f"__device__ inline void $name({signature}) {{",
        "#ifdef __IRTOOL_EMULATOR__",
        f'  __emulator::execute("{ptx.mnemonic}", {emulated});',
        "#else",
        *(f"  {line}" for line in before),
        f'  asm volatile("{ptx.mnemonic} {", ".join(texts[each.name] for each in ptx.operands)};"',
        f"      : {', '.join(outputs)}".rstrip(),
        f"      : {', '.join(inputs)}{clobber});",
        *(f"  {line}" for line in after),
        "#endif",
        "}",
    )
    return "\n".join(lines)
