"""Times Ragward beside its peers, and writes a table and a chart."""

import argparse
import importlib
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from corpus.workload import MILLION, Recipe

from benches import chart, report
from benches.run import Run

SECTIONS = ("search", "scans", "load", "ingest", "chunking", "model")
PEERS = (
    "lancedb",
    "qdrant-edge-py",
    "faiss-cpu",
    "tantivy",
    "langchain-text-splitters",
    "chonkie",
    "onnxruntime",
)
CHARTED = ("search", "million", "ingest", "chunking")  # the sections that run peers


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    Recipe.add_arguments(parser)
    parser.add_argument("--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    parser.add_argument("--million", action="store_true", help="also run a tenant of a million passages")
    parser.add_argument("--rebuild", action="store_true", help="build and time the peers' indexes again")
    parser.add_argument("--out", type=Path, help="the folder for results.md and results.svg (the cache)")
    arguments = parser.parse_args()
    recipe = Recipe.of(arguments)
    out = arguments.out or recipe.cache
    for folder in (recipe.cache, out):
        folder.mkdir(parents=True, exist_ok=True)
    if arguments.rebuild:
        for each in [recipe, *[replace(recipe, passages=MILLION)] * arguments.million]:
            shutil.rmtree(each.folder() / "peers", ignore_errors=True)

    rows, parts = [], [report.machine(PEERS)]
    print(parts[0], end="\n\n")
    # Beside the peers' indexes, so that all systems write to the same disk.
    with tempfile.TemporaryDirectory(dir=recipe.cache) as scratch:
        run = Run(recipe, Path(scratch))
        for name in [*arguments.only, *["million"] * arguments.million]:
            section, start = importlib.import_module(f"benches.sections.{name}"), time.perf_counter()
            measured = list(section.measure(run))
            rows += measured if name in CHARTED else []
            parts.append(
                f"### {name.capitalize()}\n\n{section.__doc__.strip()}\n\n{report.comparison(measured)}"
            )
            print(parts[-1], end="\n\n", flush=True)
            print(f"The {name} section took {time.perf_counter() - start:.0f} s\n", file=sys.stderr)

    (out / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    if rows:
        chart.draw(rows, out / "results.svg")
    print(f"The results are in {out}", file=sys.stderr)


if __name__ == "__main__":
    main()
