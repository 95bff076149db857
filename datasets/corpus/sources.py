"""Real text: Debian's documentation packages, or any folder."""

import gzip
import random
import re
import subprocess
import tarfile
import tempfile
import unicodedata
from pathlib import Path

PACKAGES = ("linux-doc-6.1", "python3.11-doc", "dict-gcide")
KERNEL_PACKAGE = "linux-source-6.1"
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
    return read_folder(_unpacked(cache / "debian", PACKAGES), "*.rst.txt")


def debian_dictionary(cache: Path) -> list[str]:
    """GCIDE, 40 MB, cut into pages that stand for documents."""
    packed = (_unpacked(cache / "debian", PACKAGES) / "usr/share/dictd/gcide.dict.dz").read_bytes()
    text = gzip.decompress(packed).decode(errors="replace")
    return re.findall(rf"(?s).{{1,{DICTIONARY_PAGE_CHARACTERS}}}(?:\n\n|\n|\Z)", text)


def kernel_sources(cache: Path, characters: int) -> list[str]:
    """C files of Linux, drawn at random until they have about this many characters."""
    archive = _unpacked(cache / "kernel", (KERNEL_PACKAGE,)) / f"usr/src/{KERNEL_PACKAGE}.tar.xz"
    with tarfile.open(archive, "r|xz") as members:
        files = [
            members.extractfile(one).read() for one in members if one.isfile() and one.name.endswith(".c")
        ]
    share = characters / sum(map(len, files))
    drawn = random.Random(0).sample(files, min(round(share * len(files)), len(files)))
    return [file.decode(errors="replace") for file in drawn]


def chinese(texts: list[str]) -> list[str]:
    """The texts in which at least a quarter of the characters are Han."""
    return [text for text in texts if not text.isascii() and 4 * len(_HAN.findall(text)) >= len(text)]


def tidy(text: str) -> str:
    """Leaves nothing for any system's cleaning to change, so that all see the same passages."""
    return unicodedata.normalize("NFC", _CONTROLS.sub(" ", text))


def _unpacked(root: Path, packages: tuple[str, ...]) -> Path:
    """Downloads and unpacks the packages, once. Nothing is installed."""
    if not root.exists():
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            try:
                subprocess.run(["apt-get", "download", *packages], cwd=scratch, check=True)
                for package in sorted(Path(scratch).glob("*.deb")):
                    subprocess.run(["dpkg", "-x", package, "files"], cwd=scratch, check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise SystemExit(
                    f"Could not get {', '.join(packages)} ({error}). Run apt-get update on Debian 12, or "
                    "name a folder of text with --text."
                ) from error
            Path(scratch, "files").rename(root)
    return root
