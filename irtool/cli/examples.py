"""The examples that end each `--help`. A test runs them."""

from typing import Final

EXAMPLES: Final = {
    "irtool": ("irtool lower kernel.tir --diff", "irtool check kernel.tir", "irtool emit kernel.tir -o kernel.cu"),
    "lower": (
        "irtool lower kernel.tir -p lower-cross-thread-reduction --diff",
        "irtool lower model.py --function row_sum -D N=128",
    ),
    "diff": ("irtool diff kernel.tir other.tir --ignore-names",),
    "passes": ("irtool passes lower-thread-allreduce",),
    "fmt": ("irtool fmt model.py -D N=128 -o model.tir",),
    "emit": ("irtool emit kernel.tir --target cuda:sm_90 -o kernel.cu", "irtool emit kernel.tir --target c"),
    "run": ("irtool run kernel.tir --inputs in.npz --save out.npz",),
    "check": ("irtool check kernel.tir", "irtool check lowered.tir --against kernel.tir"),
    "shrink": ("irtool shrink faulty.tir -o small.tir", "irtool shrink kernel.tir --test 'sh fails.sh' -o small.tir"),
    "golden": ("irtool golden --update kernels/", "irtool golden kernels/"),
    "bench": ("irtool bench kernel.tir -D n=4096 -D m=4096",),
}


def epilog(command: str) -> str:
    """`\\b` keeps click from wrapping the lines."""
    lines = EXAMPLES[command]
    return "\n  ".join([f"\b\nExample{'s' * (len(lines) > 1)}:", *lines])
