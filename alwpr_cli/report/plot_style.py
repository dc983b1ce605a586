"""The size, colors and axes that all figures share."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.plugins import Coordinates

# From Okabe and Ito's palette, which stays distinct with any kind of color blindness.
BLUE, ORANGE, GREEN, RED, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#777777"
LINE_COLORS = (BLUE, ORANGE, GREEN, RED, "#cc79a7", "#56b4e9")
# Three panels of this width and height fill the page's width, and one fills a phone's.
PANEL_SIZE_INCHES = (3.625, 2.875)
# The characters that fit along a panel's axis.
MAX_LABEL_LENGTH = 36
# And those that fit in a tick label or a legend, leaving room for the data.
MAX_TICK_LABEL_LENGTH = 18

RC_PARAMS = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 4),
    "axes.titlesize": "medium",
    "axes.titley": 1.02,  # An automatic position would measure all tick labels on each draw.
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.hashsalt": "uqrun",
    "text.parse_math": False,  # A $ in an output's name is literal text.
}


def create_panels(count: int, max_column_count: int = 3) -> tuple[Figure, list[Axes]]:
    """Return a figure with a grid of `count` panels. The page reflows them to fit the screen."""
    column_count, (width, height) = min(max_column_count, count), PANEL_SIZE_INCHES
    row_count = math.ceil(count / column_count)
    figure = Figure(figsize=(column_count * width, row_count * height), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]


def abridge_text(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return `text` on one line of at most `max_length` characters. Its end, often a unit, is kept."""
    text, kept_count = " ".join(text.split()), (max_length - 1) // 2
    return text if len(text) <= max_length else f"{text[:kept_count]}…{text[-kept_count:]}"


def add_legend(panel: Axes, artists: Mapping[str, Artist], **options: Any) -> None:
    """Add a legend of `artists` by label. Unlike an artist's own label, such a one may start with "_"."""
    panel.legend(
        [*artists.values()], [abridge_text(text, MAX_TICK_LABEL_LENGTH) for text in artists], **options
    )


def add_color_bar(panel: Axes, mappable: ScalarMappable) -> None:
    """Add a color bar that belongs to `panel`, so that the page keeps them together."""
    panel.figure.colorbar(mappable, cax=panel.inset_axes((1.03, 0, 0.04, 1)))


def set_log_scale(panel: Axes, axis_name: str) -> None:
    """Make the axis "x" or "y" logarithmic, with tick labels that need no mathtext."""
    panel.set(**{f"{axis_name}scale": "log"})
    axis = panel.xaxis if axis_name == "x" else panel.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_formatter("{x:g}")
    if high > 100 * low:
        axis.minorticks_off()
    else:
        digits = "25" if high > 4 * low else "1234568"
        axis.set_minor_formatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in digits else "")


def draw_band(panel: Axes, x: FloatArray, low: FloatArray, high: FloatArray, **options: Any) -> Artist:
    """Shade between `low` and `high`. `options` go to `fill_between`."""
    return panel.fill_between(x, low, high, **{"color": BLUE, "alpha": 0.2, "linewidth": 0, **options})


def is_planar(coordinates: Coordinates | None) -> bool:
    return coordinates is not None and coordinates.points.shape[1] == 2


def create_mesh(coordinates: Coordinates) -> Triangulation:
    return Triangulation(coordinates.points[:, 0], coordinates.points[:, 1], coordinates.triangles)


def draw_on_mesh(panel: Axes, mesh: Triangulation, values: FloatArray, title: str, **options: Any) -> None:
    """Draw one of `values` per node of `mesh`, with a color bar. `options` go to `tripcolor`."""
    mappable = panel.tripcolor(mesh, np.nan_to_num(values), shading="gouraud", rasterized=True, **options)
    panel.set(title=abridge_text(title), aspect="equal")
    add_color_bar(panel, mappable)
