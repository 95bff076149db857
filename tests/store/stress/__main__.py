import argparse
import sys
import tempfile
from pathlib import Path

from tests.store import stress
from tests.store.stress.kills import kill_writers
from tests.store.stress.scale import compare_with_bulk, fill_tenants
from tests.store.stress.sharing import share_store
from tests.store.support import warm_up

MAX_SLOWDOWN = 2


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.store.stress", description=stress.__doc__)
    parser.add_argument("--kills", type=int, default=300, help="SIGKILLs of a writer; 0 skips a run")
    parser.add_argument("--seconds", type=float, default=120, help="of 2 writers with 3 readers")
    parser.add_argument("--tenants", type=int, default=10_000, help="under a limit of 1,024 open files")
    parser.add_argument("--writes", type=int, default=10_000, help="of one document each")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    runs = [
        ("kills", kill_writers, arguments.kills),
        ("sharing", share_store, arguments.seconds),
        ("tenants", fill_tenants, arguments.tenants),
        ("single writes", compare_with_bulk, arguments.writes),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(Path(scratch, "warm"))
        for name, run, size in runs:
            if size:
                figures = run(Path(scratch, name), size, arguments.seed)
                print(
                    f"{name}: {', '.join(f'{key} {value:,}' for key, value in figures.items())}", flush=True
                )
                if any(value > MAX_SLOWDOWN for key, value in figures.items() if key.endswith("slowdown")):
                    sys.exit(
                        f"Single writes left a store over {MAX_SLOWDOWN} times as slow as a bulk-built one"
                    )


if __name__ == "__main__":
    main()
