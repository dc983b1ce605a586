"""Figures as images. A grid of panels becomes one image per panel, so that a narrow page can stack them."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from alwpr_cli.report.plot_style import PANEL_SIZE_INCHES

CSS_PIXELS_PER_INCH = 96
# Higher than the CSS resolution, so that figures are sharp on a high-density screen.
DPI = 144
# Pixels left free around a panel's labels, since its ticks can change once it is resized.
CELL_PADDING = 12
# However long its labels are, a panel keeps this fraction of its cell's width and height.
MIN_PANEL_FRACTION = 0.35


@dataclass(frozen=True)
class Tile:
    png: bytes
    width: int  # in CSS pixels


def render_tiles(figure: Figure) -> list[Tile]:
    """Lay out and draw `figure`, and return the image of each panel, or else one of the whole."""
    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    if cells := _find_cells(figure):
        # This takes a third of the time of the constrained layout, which also aligns panels across cells.
        figure.set_layout_engine("none")
        for panel, cell in zip(figure.axes, cells, strict=True):
            _fit_panel(panel, cell)
    canvas.draw()
    image, tiles = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), []
    for cell in cells or [Bbox(figure.bbox.get_points())]:
        buffer = io.BytesIO()
        image.crop((cell.x0, image.height - cell.y1, cell.x1, image.height - cell.y0)).save(buffer, "png")
        tiles.append(Tile(buffer.getvalue(), round(cell.width * CSS_PIXELS_PER_INCH / DPI)))
    return tiles


def _find_cells(figure: Figure) -> list[Bbox]:
    """Return each panel's cell in pixels; none unless `figure` is just a grid from `create_panels`."""
    (width, height), cells = np.multiply(PANEL_SIZE_INCHES, DPI), []
    for panel in figure.axes:
        if not (spec := panel.get_subplotspec()) or figure.legends or figure.texts:
            return []
        row_count, column_count, first_index, last_index = spec.get_geometry()
        if first_index != last_index or not np.allclose(
            figure.bbox.size, (column_count * width, row_count * height)
        ):
            return []
        row, column = divmod(first_index, column_count)
        cells.append(Bbox.from_bounds(column * width, (row_count - 1 - row) * height, width, height))
    # Twin axes share a cell, and must keep one position.
    return cells if len({cell.bounds for cell in cells}) == len(cells) else []


def _fit_panel(panel: Axes, cell: Bbox) -> None:
    """Position `panel` so that its labels lie within `cell`."""
    to_figure = panel.figure.transFigure.inverted()
    panel.set_position(cell.expanded(0.75, 0.75).transformed(to_figure))
    outer = panel.get_tightbbox(for_layout_only=True)
    assert outer
    margins = np.abs(outer.get_points() - panel.bbox.get_points()) + CELL_PADDING
    margins /= np.maximum(1, margins.sum(axis=0) / np.multiply(cell.size, 1 - MIN_PANEL_FRACTION))
    panel.set_position(Bbox(cell.get_points() + margins * [[1], [-1]]).transformed(to_figure))
