"""The manual's plot of success against noise and chain strength."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_QDSL_COLOR, _OCEAN_COLOR = "#0072b2", "#d55e00"


@dataclass(frozen=True)
class Curves:
    """Fractions of optimal reads, qdsl's first and then Ocean's."""

    name: str
    by_noise: Sequence[Mapping[float, float]]
    by_strength: Sequence[Mapping[float, float]]


def draw_curves(cases: Sequence[Curves], path: Path) -> None:
    figure = Figure(figsize=(11.5, 5.8), layout="constrained")
    grid = figure.subplots(2, len(cases), sharey="col", squeeze=False)
    for (top, bottom), case in zip(grid.T, cases, strict=True):
        top.set_title(case.name, fontsize=11)
        _draw_panel(top, case.by_noise, "noise")
        _draw_panel(bottom, case.by_strength, "chain strength / Ocean's default")
        bottom.set_xscale("log")
        bottom.set_xticks(list(case.by_strength[0]), [f"{ratio:g}" for ratio in case.by_strength[0]])
        bottom.axhline(100 * case.by_noise[0][0], color=_QDSL_COLOR, linestyle="--", label="qdsl, its own strengths")
        bottom.minorticks_off()
    figure.supylabel("optimal reads (%)", fontsize=11)
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "qdsl"}):
        figure.savefig(path, metadata={"Date": None})


def _draw_panel(axes: Axes, curves: Sequence[Mapping[float, float]], label: str) -> None:
    for curve, name, style in zip(
        curves, ("qdsl", "EmbeddingComposite"), ((_QDSL_COLOR, "o"), (_OCEAN_COLOR, "s")), strict=True
    ):
        percents = [100 * fraction for fraction in curve.values()]
        axes.plot(list(curve), percents, color=style[0], marker=style[1], markersize=4, label=name)
    axes.set_xlabel(label)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
