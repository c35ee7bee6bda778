"""Draws the training race for the docs."""

import json
from pathlib import Path


def chart(report: Path, picture: Path) -> None:
    """Draw the JSON of a training race as a picture."""
    from matplotlib.figure import Figure

    results = json.loads(report.read_text())
    rows = results["rows"][::-1]
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = {"ratio": "Speed of a training step", "memory_ratio": "Peak memory"}
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        bars = axes.barh(
            [row["network"] for row in rows], [row[key] for row in rows], color="#3b75af"
        )
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.axvline(1, color="0.2", linewidth=1)
        axes.margins(x=0.15)
        axes.set(title=title, xlabel="nnet, where tuned PyTorch is 1")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(
        f"nnet in {results['precision']} precision, PyTorch in float32; {results['processor']}",
        fontsize="small",
    )
    figure.savefig(picture, dpi=110)
