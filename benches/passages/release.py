"""Runs the release in its own interpreter, and keeps its results for as long as they apply."""

import hashlib
import json
import subprocess
from pathlib import Path

from benches.passages.manuals import find_files
from benches.passages.questions import QUESTIONS
from benches.passages.scoring import Outcome
from benches.passages.searching import Run

RESULTS = Path(__file__).with_name("a80b234.json")
_ROOT = Path(__file__).parents[2]


def record_release(python: Path, doc: Path) -> None:
    command = [python.absolute(), "-m", "benches.passages.searching", doc.absolute()]
    run = json.loads(subprocess.run(command, cwd=_ROOT, stdout=subprocess.PIPE, check=True).stdout)
    RESULTS.write_text(json.dumps({"fingerprint": _fingerprint(doc), **run}) + "\n")


def recorded_release(doc: Path) -> Run | None:
    """Returns None if the results are those of other manuals or questions."""
    kept = json.loads(RESULTS.read_text())
    if kept["fingerprint"] != _fingerprint(doc):
        return None
    return Run(kept["chunks"], [Outcome(*each) for each in kept["outcomes"]])


def _fingerprint(doc: Path) -> str:
    return hashlib.sha256(b"".join([QUESTIONS.read_bytes(), *find_files(doc).values()])).hexdigest()
