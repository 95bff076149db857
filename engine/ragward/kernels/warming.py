"""Compiles now what would be compiled on first use.

numba compiles one function at a time in a process. So a second process fills the cache from the other end,
while this one fetches a model or compiles what it needs first.
"""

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
# The path is set after Python has started, so that no `sitecustomize` is looked for along it.
_SECOND_PROCESS = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as it; it.fill_cache()"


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

    Nothing waits for that process or depends on it. It ends once this one and its forks have ended.
    """
    missing = sum(not kernel.is_at_hand() for kernel in jit.entry_points)
    # A program that embeds Python, or a frozen one, would be started again in its place.
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    if 2 * missing <= len(jit.entry_points) or not is_python or not is_writable():
        return
    folders = filter(os.path.isabs, map(str, sys.path))  # the working directory may have changed
    flags = "-IB" if sys.dont_write_bytecode else "-I"
    command, null = [sys.executable, flags, "-c", _SECOND_PROCESS, *folders], subprocess.DEVNULL
    with suppress(OSError, RuntimeError):  # no process or thread may be started
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=null, stderr=null)
        Thread(target=_reap, args=[process], name="ragward-compile", daemon=True).start()


def fill_cache() -> None:
    """Does the work of the second process, unless its input closes first.

    That happens however the first one ends. An exit handler there would miss a kill, and run in each fork.
    """

    def end_with_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    os.nice(_NICENESS)
    Thread(target=end_with_input, daemon=True).start()
    for kernel in reversed(_all_kernels()):
        kernel.prepare()


def _reap(process: subprocess.Popen[bytes]) -> None:
    with process:  # which closes the pipe
        process.wait()


def _all_kernels() -> list[jit.Compiled]:
    for module in iter_modules(kernels.__path__):
        if not module.name.startswith("_"):  # the C library
            import_module(f"{kernels.__name__}.{module.name}")

    def order(kernel: jit.Compiled) -> tuple[bool, str]:
        module = kernel.py_func.__module__
        return module.rpartition(".")[2] not in _NEEDED_FIRST, module

    return sorted(jit.entry_points, key=order)
