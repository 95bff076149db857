import argparse
import os
import subprocess
import sys
from pathlib import Path

import fuzz

TARGETS = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
PHASES = {
    "search": {"NUMBA_DISABLE_JIT": "1"},
    "replay": {"NUMBA_DISABLE_JIT": "0", "NUMBA_BOUNDSCHECK": "1"},
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=fuzz.__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=10, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="0 picks one at random")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="keeps corpora and faults")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets).difference(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")

    failed = []
    for target in arguments.targets or TARGETS:
        settings = [target, str(arguments.folder), str(arguments.seconds), str(arguments.seed)]
        for phase, variables in PHASES.items():  # numba reads its settings once, so each is a process
            command = [sys.executable, "-m", "fuzz._phases", phase, *settings]
            if subprocess.run(command, env=os.environ | variables, check=False).returncode:
                failed.append(f"{target} ({phase})")
                break
    print(f"Faults in: {', '.join(failed)}" if failed else "No faults found.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
