"""Prints the median ratio of this version's CPU time to another's, for each kind of search and ingest."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benches.against.worker import TENANTS

_SEARCHES = (("vector", False), ("lexical", False), ("hybrid", False), ("hybrid", True))
_INGESTS = {
    "arrow": "20,000 Arrow rows",
    "documents": "5,000 Documents",
    "singly": "100 Documents, one a call",
}
# The label of each case, its number of turns for each pair of processes, and the worker's call.
CASES = [
    *(
        (
            f"{mode.capitalize()}{', filtered' * filtered}, {rows:,} rows",
            12,
            ["search", tenant, mode, filtered],
        )
        for tenant, (rows, _) in TENANTS.items()
        for mode, filtered in _SEARCHES
    ),
    *((f"Ingest of {label}", 3, ["ingest", kind]) for kind, label in _INGESTS.items()),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.against", description=__doc__)
    parser.add_argument("python", type=Path, help="the interpreter that has the other version")
    parser.add_argument(
        "data", type=Path, help="a BEIR folder with at least a million words, such as SciFact"
    )
    parser.add_argument(
        "--pairs", type=int, default=6, help="one pair of processes can differ by 5%% by luck"
    )
    arguments = parser.parse_args()
    seconds: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    with tempfile.TemporaryDirectory() as folder:
        for generation in range(arguments.pairs + 1):
            pythons = arguments.python.absolute(), Path(sys.executable)
            pair = [_start(python, arguments.data, Path(folder, f"{n}")) for n, python in enumerate(pythons)]
            for worker in pair:
                worker.stdout.readline()
            for label, turns, call in CASES if generation else ():  # the first pair only builds the stores
                for turn in range(turns):
                    for side in (0, 1) if (turn + generation) % 2 else (1, 0):
                        seconds[label][side].append(_run(pair[side], [*call, turn]))
            for worker in pair:
                worker.communicate()

    print("| Work | Other, µs | This, µs | Ratio | Quartiles |\n|---|---|---|---|---|")
    for label, (other, ours) in seconds.items():
        low, ratio, high = statistics.quantiles(new / old for old, new in zip(other, ours, strict=True))
        times = " | ".join(f"{1e6 * statistics.median(each):.0f}" for each in (other, ours))
        print(f"| {label} | {times} | {ratio:.2f} | {low:.2f} to {high:.2f} |")


def _start(python: Path, data: Path, folder: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [python, Path(__file__).with_name("worker.py"), data, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


def _run(worker: subprocess.Popen[str], call: list[object]) -> float:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(worker.pid, {max(cores)} if call[0] == "search" else cores)  # both sides on one core
    print(json.dumps(call), file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


if __name__ == "__main__":
    main()
