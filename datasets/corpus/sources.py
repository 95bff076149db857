"""Real text: Debian's documentation packages, or any folder."""

import gzip
import re
import subprocess
import tempfile
import unicodedata
from pathlib import Path

PACKAGES = ("linux-doc-6.1", "python3.11-doc", "dict-gcide")
SUFFIXES = {".md", ".rst", ".txt"}
DICTIONARY_PAGE_CHARACTERS = 10_000

_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ufeff]")
_HAN = re.compile("[\u4e00-\u9fff]")


def read_folder(folder: Path, pattern: str = "*") -> list[str]:
    paths = sorted(path for path in folder.rglob(pattern) if path.suffix in SUFFIXES and path.is_file())
    if not paths:
        raise SystemExit(f"{folder} holds no {', '.join(sorted(SUFFIXES))} files")
    return [path.read_text(encoding="utf-8", errors="replace") for path in paths]


def debian_manuals(cache: Path) -> list[str]:
    """The reST sources of the Linux and Python documentation: 35 MB."""
    return read_folder(_unpacked(cache), "*.rst.txt")


def debian_dictionary(cache: Path) -> list[str]:
    """GCIDE, 40 MB, cut into pages that stand for documents."""
    packed = (_unpacked(cache) / "usr/share/dictd/gcide.dict.dz").read_bytes()
    text = gzip.decompress(packed).decode(errors="replace")
    return re.findall(rf"(?s).{{1,{DICTIONARY_PAGE_CHARACTERS}}}(?:\n\n|\n|\Z)", text)


def chinese(texts: list[str]) -> list[str]:
    """The texts in which at least a quarter of the characters are Han."""
    return [text for text in texts if not text.isascii() and 4 * len(_HAN.findall(text)) >= len(text)]


def tidy(text: str) -> str:
    """Leaves nothing for any system's cleaning to change, so that all see the same passages."""
    return unicodedata.normalize("NFC", _CONTROLS.sub(" ", text))


def _unpacked(cache: Path) -> Path:
    """Downloads and unpacks the packages, once. Nothing is installed."""
    root = cache / "debian"
    if not root.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            try:
                subprocess.run(["apt-get", "download", *PACKAGES], cwd=scratch, check=True)
                for package in sorted(Path(scratch).glob("*.deb")):
                    subprocess.run(["dpkg", "-x", package, "files"], cwd=scratch, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise SystemExit(
                    f"Could not get {', '.join(PACKAGES)} ({error}). Run apt-get update on Debian 12, or "
                    "name a folder of text with --text."
                ) from error
            Path(scratch, "files").rename(root)
    return root
