"""Draw docs/library.png, the two ways into kcov: python docs/pictures/library.py"""

from pathlib import Path

from matplotlib.figure import Figure

BOXES = {  # text, centre, colour
    "python": ("your Python", (0.8, 2), "0.92"),
    "cython": ("your Cython", (0.8, 0.6), "0.92"),
    "layer": ("kcov's Python layer\nchecks rows, plans memory,\nstarts and ends threads", (5, 2), "#d6e6f4"),
    "core": ("compiled routines\nkernel tiles, eigenpairs\nno GIL, threads or state", (8.7, 0.6), "#d6e6f4"),
}
ARROWS = [  # from, to, label, its centre
    ("python", "layer", "import kcov\nn_threads, max_memory", (2.55, 2.3)),
    ("cython", "core", "cimport kcov, on your threads and your buffers", (4.3, 0.78)),
    ("layer", "core", "tile by tile", (7.4, 1.5)),
]

figure = Figure(figsize=(8, 2.3))
ax = figure.add_axes((0, 0, 1, 1), xlim=(0, 10.1), ylim=(0, 2.7))
ax.set_axis_off()
drawn = {
    name: ax.text(*centre, text, ha="center", va="center", bbox={"boxstyle": "round,pad=0.5", "fc": colour})
    for name, (text, centre, colour) in BOXES.items()
}
for start, end, label, centre in ARROWS:
    ends = {"patchA": drawn[start].get_bbox_patch(), "patchB": drawn[end].get_bbox_patch()}
    ax.annotate("", BOXES[end][1], BOXES[start][1], arrowprops={"arrowstyle": "-|>", "color": "0.2", **ends})
    ax.text(*centre, label, ha="center", va="center", fontsize="small")
figure.savefig(Path(__file__).parents[1] / "library.png", dpi=85)
