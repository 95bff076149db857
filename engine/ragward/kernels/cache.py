"""Keeps compiled kernels on disk. A read-only or damaged cache costs time, never a crash.

numba's own cache fails where no folder is writable, trusts whatever it loads, and does not notice a
change to a helper in another file.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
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
SOURCE_DIGEST = sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.glob("*.py")))).digest()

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


class CompiledCodeCache(NullCache):  # type: ignore[misc]
    """Keeps a file for each kernel and target: a checksum over the sources and the code, then the code."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], None]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._on_miss = on_miss

    def _paths(self, codegen: Any) -> list[Path]:
        target = (numba.__version__, sys.version, numba.config.BOUNDSCHECK, codegen.magic_tuple())
        name = f"{self._name}.{sha256(repr(target).encode()).hexdigest()[:16]}.nbc"
        return [folder / name for folder in _folders()]

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths(context.codegen()):
            with suppress(OSError):
                stored = path.read_bytes()
                code = stored[_DIGEST_BYTES:]
                if stored[:_DIGEST_BYTES] == sha256(SOURCE_DIGEST + code).digest():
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
                    draft.write_bytes(sha256(SOURCE_DIGEST + code).digest() + code)
                    draft.replace(path)
                finally:
                    draft.unlink(missing_ok=True)
                return
