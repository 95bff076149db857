"""Finds the manuals among Debian's documentation and reads them as Ragward reads a folder."""

import gzip
import tempfile
from dataclasses import replace
from pathlib import Path

import ragward as rw
from ragward.files import read_documents

PACKAGES = "debian-policy git-doc nodejs-doc postgresql-doc-15"
MANUALS = {  # each with the pattern of its paths below /usr/share/doc, and the names that fill it
    "policy": (
        "debian-policy/policy.html/_sources/ch-{}.rst.txt",
        "archive binary controlfields customized-programs docs files maintainerscripts opersys "
        "relationships scope sharedlibs source",
    ),
    "git": (
        "git-doc/git-{}.html",
        "add bisect branch checkout clean clone commit merge push rebase reset stash tag worktree",
    ),
    "node": ("nodejs/api/{}.md.gz", "child_process cli dns errors modules os packages"),
    "postgresql": (
        "postgresql-doc-15/html/{}.html",
        "datatype-datetime datatype-numeric errcodes-appendix functions-admin functions-datetime "
        "functions-formatting functions-math functions-string monitoring-stats runtime-config-logging "
        "runtime-config-resource runtime-config-wal",
    ),
}


def find_files(doc: Path) -> dict[str, bytes]:
    """Returns each file's uncompressed bytes, by a name such as `git/git-reset.html`."""
    files = {}
    for manual, (pattern, names) in MANUALS.items():
        for name in names.split():
            if not (path := doc / pattern.format(name)).is_file():
                raise FileNotFoundError(f"{path} is missing; install Debian 12's {PACKAGES}")
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            files[f"{manual}/{path.name.removesuffix('.gz')}"] = data
    return files


def read_manuals(doc: Path) -> list[rw.Document]:
    """Returns a document for each file, with the file's name as its id and its source."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in find_files(doc).items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_bytes(data)
        return [replace(each, id=each.source) for each in read_documents(folder, principals=[rw.TENANT])]
