"""Prints how often the answering passage comes first, for Ragward, its release and LangChain's splitters."""

import argparse
from pathlib import Path

from benches.passages.manuals import PACKAGES, read_manuals
from benches.passages.questions import HALVES, read_questions
from benches.passages.release import record_release, recorded_release
from benches.passages.scoring import score
from benches.passages.searching import Run, run_ragward
from benches.vector_cache import CachedEmbedder
from ragward.embedders.choosing import local_embedder


def print_rows(system: str, run: Run) -> None:
    for half, lines in {**HALVES, "both": slice(None)}.items():
        *shares, length = score(run.outcomes[lines])
        cells = [system, f"{run.chunks:,}", half, *(f"{share:.3f}" for share in shares), f"{length:,.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


def print_misses(run: Run) -> None:
    print("\nDevelopment questions whose answer was not first, each with its rank:")
    for question, outcome in list(zip(read_questions(), run.outcomes, strict=True))[HALVES["development"]]:
        if outcome.rank != 1:
            print(f"{outcome.rank or '-':>2}  {question.text}  ({question.labels[0][0]})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.passages", description=__doc__)
    parser.add_argument("doc", type=Path, help=f"/usr/share/doc, with {PACKAGES}")
    parser.add_argument("--embedder", help="as for `ragward eval`; the release keeps its own default")
    parser.add_argument("--cache", type=Path, metavar="DIR", help="keeps vectors for the next run")
    parser.add_argument("--release", type=Path, metavar="PYTHON", help="measure a80b234 again with this")
    parser.add_argument("--no-langchain", action="store_true", help="leave out LangChain's splitters")
    parser.add_argument("--misses", action="store_true", help="list Ragward's in the development half")
    arguments = parser.parse_args()
    try:
        manuals = read_manuals(arguments.doc)
    except FileNotFoundError as error:
        parser.error(str(error))
    if arguments.release:
        record_release(arguments.release, arguments.doc)
    if not (release := recorded_release(arguments.doc)):
        parser.error("a80b234 was measured on other manuals or questions; pass --release")
    embedder = local_embedder({"model": arguments.embedder} if arguments.embedder else {}, None)
    if arguments.cache:
        embedder = CachedEmbedder(embedder, arguments.cache)

    print(f"Ragward and LangChain use {embedder.identity}\n")
    print("| System | Chunks | Half | Answer first | In the top five | MRR | Characters in a hit |")
    print("|---" * 7 + "|")
    print_rows("a80b234", release)
    print_rows("Ragward", ours := run_ragward(manuals, embedder))
    if not arguments.no_langchain:
        from benches.passages.peer import run_langchain  # needs the bench extra

        print_rows("LangChain", run_langchain(manuals, embedder))
    if arguments.misses:
        print_misses(ours)


if __name__ == "__main__":
    main()
