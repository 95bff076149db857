"""One phase for one target, in a process of its own."""

import sys
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path


def search(name: str, corpus: Path, seconds: str, seed: str) -> None:
    import atheris

    # An editable install has a loader of its own, which atheris cannot instrument.
    sys.path.insert(0, str(Path(__file__).parents[1] / "engine"))
    sys.meta_path.insert(0, PathFinder)
    with atheris.instrument_imports(include=["ragward"], enable_loader_override=False):
        target = import_module(f"fuzz.{name}")
    for number, data in enumerate(getattr(target, "seeds", tuple)()):
        (corpus / f"seed-{number}").write_bytes(data)
    flags = [f"-max_total_time={seconds}", f"-seed={seed}", f"-artifact_prefix={corpus}/", "-timeout=30"]
    flags += ["-len_control=10", "-verbosity=0", "-print_funcs=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], target.check)
    atheris.Fuzz()


def replay(name: str, corpus: Path) -> None:
    target = import_module(f"fuzz.{name}")
    paths = sorted(corpus.iterdir())
    if not paths:
        sys.exit(f"{name}: the search found no input, so it had no coverage")
    for path in paths:
        try:
            target.check(path.read_bytes())
        except Exception as error:
            error.add_note(f"The input is {path}")
            raise
    print(f"{name}: replayed {len(paths)} inputs with bounds checks")


def main(phase: str, name: str, folder: str, seconds: str, seed: str) -> None:
    corpus = Path(folder, name)
    corpus.mkdir(parents=True, exist_ok=True)
    if phase == "search":
        search(name, corpus, seconds, seed)
    else:
        replay(name, corpus)


if __name__ == "__main__":
    main(*sys.argv[1:])
