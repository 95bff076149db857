"""Compiles now what would be compiled on first use.

numba compiles one function at a time in a process. So a second process fills the cache from the other end,
while this one fetches a model or compiles what it needs first.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from threading import Thread

from ragward import kernels
from ragward.kernels import jit
from ragward.kernels.cache import is_writable

_NEEDED_FIRST = ("cleaning", "outline", "blobs", "chunking")  # by `index`, in about half of all the time
_NICENESS = 10


def prepare_all() -> int:
    """Loads or compiles every kernel, and returns how many there are."""
    ordered = _all_kernels()
    compile_ahead()
    for kernel in ordered:
        kernel.prepare()
    return len(ordered)


@cache
def compile_ahead() -> None:
    """Starts the second process, once, if the cache lacks most of the kernels imported so far.

    Nothing waits for that process or depends on it, and it is killed when this one exits.
    """
    missing = sum(not kernel.is_at_hand() for kernel in jit.entry_points)
    is_python = Path(sys.executable or "").name.startswith("python")  # unlike a program that embeds it
    if 2 * missing <= len(jit.entry_points) or not is_python or not is_writable():
        return
    path, null = os.pathsep.join(filter(None, map(str, sys.path))), subprocess.DEVNULL
    with suppress(OSError, RuntimeError):  # no process or thread may be started
        command, environment = [sys.executable, "-P", "-m", __name__], os.environ | {"PYTHONPATH": path}
        process = subprocess.Popen(command, stdin=null, stdout=null, stderr=null, env=environment)
        atexit.register(process.kill)
        Thread(target=process.wait, name="ragward-compile", daemon=True).start()


def _all_kernels() -> list[jit.Compiled]:
    for module in iter_modules(kernels.__path__):
        if not module.name.startswith("_"):  # the C library
            import_module(f"{kernels.__name__}.{module.name}")

    def order(kernel: jit.Compiled) -> tuple[bool, str]:
        module = kernel.py_func.__module__
        return module.rpartition(".")[2] not in _NEEDED_FIRST, module

    return sorted(jit.entry_points, key=order)


if __name__ == "__main__":
    os.nice(_NICENESS)
    for _kernel in reversed(_all_kernels()):
        _kernel.prepare()
