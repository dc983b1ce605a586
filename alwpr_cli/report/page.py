"""The report: one HTML file with embedded figures."""

import base64
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.statistics import StatisticsRequest
from alwpr_cli.io.files import make_write_error, write_atomically
from alwpr_cli.numerics.threads import limit_blas_threads
from alwpr_cli.report.blocks import Block, Finding, Plot, Table
from alwpr_cli.report.distribution_topic import DefaultQuestionTopic
from alwpr_cli.report.images import DPI, render_tiles
from alwpr_cli.report.plot_style import RC_PARAMS
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topics import TOPICS


@dataclass(frozen=True)
class PageOptions:
    title: str | None = None  # by default the study's name
    entries: Sequence[str] = ()  # such as "u[12]", which get a density and a response surface
    figure_directory: Path | None = None  # where each figure is also written
    figure_format: str = "png"  # of those files: "png" or "svg"


def write_report(
    fitted: FittedStudy, study_path: Path, page_path: Path, request: StatisticsRequest, options: PageOptions
) -> None:
    """Write the report on the study at `study_path` to `page_path`, with the statistics of `request`."""
    data = compute_report_data(fitted, study_path, request, options.entries)
    renderer = _BlockRenderer(options)
    # The default style undoes the user's matplotlibrc, which could send names to LaTeX.
    with limit_blas_threads(), matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        # The page's text has such characters, even where a figure's font does not.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        is_asked = any(question for topic in TOPICS for question in topic.get_questions(data))
        topics = TOPICS if is_asked else [DefaultQuestionTopic(), *TOPICS]
        findings = [block for topic in topics for block in topic.get_findings(data)]
        findings.sort(key=lambda block: not isinstance(block, Finding))
        blocks = {
            "The answer": [findings, *(topic.describe_answer(data) for topic in topics)],
            "What drives the answer": [topic.describe_drivers(data) for topic in topics],
            "Why to trust it": [topic.describe_evidence(data) for topic in topics],
            "The study": [topic.describe_setup(data) for topic in topics],
        }
        sections = {heading: renderer.render_section(parts) for heading, parts in blocks.items()}
    template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
    questions = [question for topic in topics for question in topic.get_questions(data)]
    with write_atomically(page_path, "w", encoding="utf-8") as file:
        file.write(
            template.render(title=options.title or study_path.stem, questions=questions, sections=sections)
        )


def compute_report_data(
    fitted: FittedStudy, study_path: Path, request: StatisticsRequest, entry_names: Sequence[str] = ()
) -> ReportData:
    """Compute the statistics of `request`, and those that the topics add for this study."""
    request = replace(request, moments=True, sobol=True)
    for topic in TOPICS:
        request = topic.extend_request(fitted.study.config, request)
    return ReportData(fitted, study_path, request, entry_names)


class _BlockRenderer:
    def __init__(self, options: PageOptions) -> None:
        self._options = options
        self._stems: set[str] = set()

    def render_section(self, parts: Iterable[Iterable[Block]]) -> list[tuple[str, list[Any]]]:
        """Return each sequence of blocks of one type with the type's name. Plots become their images."""
        blocks = (block for part in parts for block in part if not isinstance(block, Table) or block.rows)
        return [
            (
                kind.__name__,
                [self._render_plot(block) if isinstance(block, Plot) else block for block in group],
            )
            for kind, group in groupby(blocks, type)
        ]

    def _render_plot(self, plot: Plot) -> dict[str, Any]:
        tiles = [(tile.width, base64.b64encode(tile.png).decode()) for tile in render_tiles(plot.figure)]
        if directory := self._options.figure_directory:
            stem = re.sub(r"\W+", "-", plot.file_stem).strip("-")
            while stem.casefold() in self._stems:  # Two names may differ only in punctuation or case.
                stem += "_"
            self._stems.add(stem.casefold())
            path = directory / f"{stem}.{self._options.figure_format}"
            try:
                directory.mkdir(parents=True, exist_ok=True)
                plot.figure.savefig(path, dpi=DPI)
            except OSError as error:
                raise make_write_error(path, error) from None
        return {"title": plot.title, "caption": plot.caption, "tiles": tiles}
