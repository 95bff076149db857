"""Keeps compiled kernels on disk. A read-only or damaged cache costs time, never a crash.

numba's own cache fails where no folder is writable, trusts whatever it loads, and does not notice a
change to a helper in another file.
"""

import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

_PACKAGE = Path(__file__).parent
_DIGEST_BYTES = 32

# Read on import: an upgrade under a running process must not file its old code under the new sources.
SOURCES = {path.stem: path.read_bytes() for path in _PACKAGE.glob("*.py")}
_IMPORT = re.compile(rb"ragward\.kernels\.(\w+)|from ragward\.kernels import (\([^)]*|.*)")

# A child forked while another thread loads or compiles a kernel would wait for this lock for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def _folders() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "ragward"]
    folders = [_PACKAGE / "__pycache__"]
    with suppress(RuntimeError):  # no home folder
        folders.append(platformdirs.user_cache_path("ragward"))
    return [folder for folder in folders if folder.is_absolute()]


def is_writable() -> bool:
    """Tells whether compiled code can be kept anywhere. It makes the folder."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK, effective_ids=True):
                return True
    return False


@cache
def _imported(source: bytes) -> list[str]:
    """Lists the kernel modules that a source names in an absolute import, and maybe other words."""
    return re.findall(r"\w+", b" ".join(map(b"".join, _IMPORT.findall(source))).decode())


def _source_digest(module: str) -> bytes:
    """Hashes a kernel module and those that it imports, directly or not. Any other module gets them all."""
    package, _, name = module.rpartition(".")
    pending = [name] if package == __package__ else list(SOURCES)
    found = set()
    while pending:
        name = pending.pop()
        if name in SOURCES and name not in found:
            found.add(name)
            pending += _imported(SOURCES[name])
    return sha256(b"".join(SOURCES[name] for name in sorted(found))).digest()


class CompiledCodeCache(NullCache):  # type: ignore[misc]
    """Keeps a file for each kernel and target: a checksum over the sources and the code, then the code."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], None]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._module = function.__module__
        self._on_miss = on_miss

    def _checksum(self, code: bytes) -> bytes:
        return sha256(_source_digest(self._module) + code).digest()

    def _paths(self, codegen: Any) -> list[Path]:
        target = (numba.__version__, sys.version, numba.config.BOUNDSCHECK, codegen.magic_tuple())
        name = f"{self._name}.{sha256(repr(target).encode()).hexdigest()[:16]}.nbc"
        return [folder / name for folder in _folders()]

    def read(self, context: Any) -> bytes | None:
        """Returns the kernel's code, if a folder has it whole and up to date."""
        for path in self._paths(context.codegen()):
            with suppress(OSError):
                stored = path.read_bytes()
                code = stored[_DIGEST_BYTES:]
                if stored[:_DIGEST_BYTES] == self._checksum(code):
                    return code
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        if code := self.read(context):
            return CompileResult._rebuild(context, *pickle.loads(code))
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        code = serialize.dumps(compiled._reduce())
        for path in self._paths(compiled.codegen):
            draft = path.with_suffix(f".{os.getpid()}")
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    draft.write_bytes(self._checksum(code) + code)
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)
                return
