"""The table as a chart: one bar for each row that has a target."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benches.report import Row, digits

MET, SHORT = "#1f6fb2", "#e08a1e"
TARGET = {"color": "black", "marker": "|", "markersize": 13, "markeredgewidth": 2, "linestyle": ""}


def draw(rows: list[Row], path: Path) -> None:
    panels = {
        "Times as fast as the other (longer is better)": [row for row in rows if row.faster],
        "Times the other's time (shorter is better)": [row for row in rows if row.at_most],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    heights = [len(shown) + 1 for shown in panels.values()]
    figure = Figure(figsize=(11, 0.27 * sum(heights) + 0.7 * len(panels) + 0.5), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, shown) in zip(grid[:, 0], panels.items(), strict=True):
        _draw_panel(axes, title, shown)
    legend = [Patch(color=MET), Patch(color=SHORT), Line2D([], [], **TARGET)]
    figure.legend(legend, ["met", "short", "target"], loc="outside lower right", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ragward"}):
        figure.savefig(path, dpi=110, metadata={"Date": None})


def _draw_panel(axes, title: str, rows: list[Row]) -> None:
    positions = range(len(rows))
    ends = [end for row in rows for end in (row.ratio, row.target, 1)]
    axes.barh(
        positions,
        [row.ratio - 1 for row in rows],
        0.65,
        left=1,
        color=[MET if row.met else SHORT for row in rows],
    )
    axes.plot([row.target for row in rows], positions, **TARGET)
    for position, row in enumerate(rows):
        end = max(row.ratio, row.target, 1)
        label = f"{digits(row.ratio)}×, target {row.target:g}×"
        axes.annotate(label, (end, position), (6, 0), textcoords="offset points", va="center", fontsize=9)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlim(min(ends) / 1.15, max(ends) * (max(ends) / min(ends)) ** 0.3)
    axes.minorticks_off()
    axes.set_yticks(positions, [f"{row.work}  vs  {row.against}" for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
