"""Checks for a test suite. They import neither TVM nor TileLang, and PyTorch only when asked for tensors."""

from irtool.testing.assertions import check_kernel, check_passes

__all__ = ["check_kernel", "check_passes"]
