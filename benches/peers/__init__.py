"""The peers, each set up as its makers advise.

Like Ragward, a peer gives the large tenant an index of its own, which spares it a tenant filter. Each has
`build(workload, folder)`, and a class that opens the folder. Its `vector`, `lexical` and `hybrid` take a
scope, prepare the filter outside the timing, and return the function to time, which gives row numbers.
"""

import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

from corpus.workload import Workload


def built(workload: Workload, name: str, build: Callable[[Workload, Path], None]) -> tuple[Path, float]:
    """The folder of a slow build and the seconds that it took, both cached."""
    folder = workload.folder / "peers" / name
    receipt = folder / "built.json"
    if not receipt.exists():
        print(f"Building {name}, once", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        start, cpu_start = time.perf_counter(), time.process_time()
        build(workload, folder)
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        receipt.write_text(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds}))
    return folder, json.loads(receipt.read_text())["seconds"]
