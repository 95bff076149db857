"""Draws one bar for each comparison with a peer."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benches.report import Row, digits

FASTER, SLOWER = "#1f6fb2", "#e08a1e"


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(11, 0.27 * len(rows) + 1.2), layout="constrained")
    axes, positions, ratios = figure.subplots(), range(len(rows)), [row.ratio for row in rows]
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
    axes.barh(positions, [ratio - 1 for ratio in ratios], 0.65, left=1, color=colours)
    for position, ratio in enumerate(ratios):
        end, label = (max(ratio, 1), position), f"{digits(ratio)}×"
        axes.annotate(label, end, (6, 0), textcoords="offset points", va="center", fontsize=9)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_xlim(min(*ratios, 1) / 1.15, max(*ratios, 1) * 1.6)
    axes.minorticks_off()
    axes.set_yticks(positions, [f"{row.work}  vs  {row.against}" for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title("Times as fast as the peer", loc="left", fontsize=10, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ragward"}):
        figure.savefig(path, dpi=110, metadata={"Date": None})
