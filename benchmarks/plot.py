"""Draw the pictures of docs/performance.md: `python -m benchmarks.plot FOLDER`.

FOLDER is what `python -m benchmarks mapping --out FOLDER` wrote on a machine with a GPU.
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"upload": "#4477aa", "work": "#228833", "download": "#ee7733"}


def times(figures):
    by_name = {figure["name"]: figure["seconds"] for figure in figures}
    ordinary = by_name["ordinary arrays: one queue / map"]
    pinned = by_name["pinned arrays: one queue / map"]
    bars = {
        "ordinary arrays, one queue": ordinary[0],
        "ordinary arrays, map": ordinary[1],
        "locked arrays, map": by_name["locked arrays: map / map, pinned"][0],
        "pinned, one queue": pinned[0],
        "pinned, map": pinned[1],
        "pinned, best hand-written loop": by_name["pinned arrays: map / best loop"][1],
        "the copies alone": by_name["pinned arrays: one queue / the copies alone"][1],
    }
    figure, axes = plt.subplots(figsize=(8, 2.6), layout="constrained")
    colours = [COLOURS["work"] if name.endswith("map") else "#999999" for name in bars]
    axes.bar_label(
        axes.barh(list(bars), [1e3 * s for s in bars.values()], color=colours), fmt=" %.0f"
    )
    axes.invert_yaxis()
    axes.set(xlabel="ms for 1 GiB in, a 20 ms kernel, 1 GiB out")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "map-times.png", dpi=110)


def overlap(events):
    figure, axes = plt.subplots(figsize=(8, 2.6), layout="constrained")
    for step, colour in COLOURS.items():
        spans = [event for event in events if event["name"] == step]
        lanes, starts, lengths = ([event[key] for event in spans] for key in ("tid", "ts", "dur"))
        axes.barh(
            lanes,
            [d / 1e3 for d in lengths],
            left=[t / 1e3 for t in starts],
            color=colour,
            label=step,
        )
    axes.invert_yaxis()
    axes.set(xlabel="ms", ylabel="lane")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / "map-overlap.png", dpi=110)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    times(json.loads((folder / "figures.json").read_text()))
    overlap(json.loads((folder / "timeline.json").read_text())["traceEvents"])
