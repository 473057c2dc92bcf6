"""The speed table as bars."""

from importlib import import_module
from pathlib import Path

from benchmarks.engine.speed import PEERS, Row

_COLOURS = dict(zip(("Livepath", *PEERS), ("#0b6e99", "#e0a030", "#8a8f98", "#c4c8ce"), strict=True))


def draw(rows: list[Row], title: str, file: Path) -> None:
    pyplot = import_module("matplotlib.pyplot")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "livepath", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.55 * len(rows)), layout="constrained")
    for name, colour in _COLOURS.items():
        places, shares, labels = [], [], []
        for index, row in enumerate(rows):
            speeds = {"Livepath": row.speed, **{peer: speed for peer, (speed, _) in row.peers.items()}}
            if name in speeds:
                places.append(index + 0.28 * (list(speeds).index(name) - (len(speeds) - 1) / 2))
                shares.append(speeds[name] / row.speed)
                labels.append(f"{speeds[name]:.0f}")
        axes.bar_label(
            axes.barh(places, shares, 0.26, color=colour, label=name), labels, padding=3, fontsize=8
        )
    axes.set_yticks(range(len(rows)), [row.label for row in rows])
    axes.set(
        title=title,
        xlabel="Speed relative to Livepath; labels are tokens per second",
        ylim=(len(rows) - 0.4, -0.6),
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(_COLOURS), frameon=False)
    figure.savefig(file, metadata={"Date": None} if file.suffix == ".svg" else None)
