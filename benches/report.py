"""Measurements, and the Markdown that shows them."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from ragward.kernels.scan import chosen_scan

MIN_RECALL = 0.99


@dataclass(frozen=True)
class Timing:
    seconds: float
    recall: float | None = None
    note: str = ""
    mean: float | None = None  # beside a median

    def __str__(self) -> str:
        text = f"{digits(self.seconds)} s" if self.seconds >= 1 else f"{digits(self.seconds * 1000)} ms"
        notes = [self.note] if self.note else []
        notes += [] if self.mean is None else [f"mean {digits(self.mean * 1000)}"]
        notes += [] if self.recall is None else [f"recall {self.recall:.3f}"]
        return f"{text} ({', '.join(notes)})" if notes else text


@dataclass(frozen=True)
class Row:
    """Ragward against something else: as a speed-up, or with `is_cost` as a multiple of the other's time."""

    work: str
    ours: Timing
    against: str
    theirs: Timing
    is_cost: bool = False

    @property
    def ratio(self) -> float:
        cost = self.ours.seconds / self.theirs.seconds
        return cost if self.is_cost else 1 / cost

    def cells(self) -> list[str]:
        ratio = f"{digits(self.ratio)}× {'the time' if self.is_cost else 'as fast'}"
        return [self.work, str(self.ours), self.against, str(self.theirs), ratio]


def digits(value: float) -> str:
    """Three significant digits, never with an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def comparison(rows: Iterable[Row]) -> str:
    return table(["Work", "Ragward", "Against", "Its time", "Ratio"], map(Row.cells, rows))


def machine(packages: Iterable[str] = ()) -> str:
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = ", ".join(f"{name} {version(name)}" for name in ("ragward", "numpy", "numba", *packages))
    return (
        f"Hardware: {os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"{platform.system()}, with the {chosen_scan().name} scan. "
        f"Versions: Python {platform.python_version()}, {versions}."
    )
