"""Compiles now what would be compiled on first use."""

from importlib import import_module
from pkgutil import iter_modules

from ragward import kernels
from ragward.kernels.jit import entry_points


def prepare_all() -> int:
    """Loads or compiles every kernel, and returns how many there are."""
    for module in iter_modules(kernels.__path__):
        if not module.name.startswith("_"):  # the C library
            import_module(f"{kernels.__name__}.{module.name}")
    for kernel in entry_points:
        kernel.prepare()
    return len(entry_points)
