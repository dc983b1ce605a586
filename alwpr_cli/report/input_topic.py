"""What was derived from the inputs' files: distributions from measurements, and random fields."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs.descriptions import describe_inputs, describe_poor_fits
from alwpr_cli.inputs.fitting import FittedMarginal
from alwpr_cli.inputs.marginals import Marginal
from alwpr_cli.report.blocks import Block, Paragraph, Plot, join_names
from alwpr_cli.report.plot_style import BLUE, GREY, create_panels
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topic import Topic

# Each figure takes a fraction of a second, and a page with more would not be read.
MAX_PLOTTED_INPUT_COUNT = 6
# The probability plot reaches at least this normal score, to show the band where there is no measurement.
MIN_PLOTTED_SCORE = 3.3
# The probabilities that label its axis.
PROBABILITY_TICKS = (0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999)
# Points of a curve, a few pixels apart.
GRID_SIZE = 121


class InputTopic(Topic):
    def get_findings(self, data: ReportData) -> Iterator[Block]:
        inputs = data.context.outputs.inputs
        yield from (Paragraph(sentence, is_warning=True) for sentence in describe_poor_fits(inputs))
        if names := list(inputs.measured_marginals):
            yield Paragraph(
                f"The intervals include the uncertainty of estimating {join_names(names)} from measurements."
            )

    def describe_evidence(self, data: ReportData) -> Iterator[Block]:
        inputs = data.context.outputs.inputs
        texts, marginals = describe_inputs(inputs), inputs.measured_marginals
        for name in list(marginals)[:MAX_PLOTTED_INPUT_COUNT]:
            figure, panels = create_panels(2)
            _draw_histogram(panels[0], inputs.samples[name], marginals[name])
            _draw_probability_plot(panels[1], inputs.samples[name], marginals[name])
            for panel in panels:
                panel.set_xlabel(data.format_label(name))
            caption = (
                f"{name}: {texts.pop(name)} The band holds about 95% of the distributions that they "
                "could have come from. Beyond the measurements it rests on the assumed shape of the tail."
            )
            yield Plot(f"fit-{name}", f"Measurements of {name}", caption, figure)
        yield from (Paragraph(f"{name}: {text}") for name, text in texts.items())


def _draw_histogram(panel: Axes, sample: FloatArray, marginal: Marginal) -> None:
    bin_count = round(2 * len(sample) ** (1 / 3))  # Rice's rule
    panel.hist(sample, bin_count, density=True, color=GREY, alpha=0.4, label="measurements")
    if isinstance(marginal, FittedMarginal):
        values = marginal.from_scores(np.linspace(-MIN_PLOTTED_SCORE, MIN_PLOTTED_SCORE, GRID_SIZE))
        densities = np.exp(marginal.compute_log_density(values))
        # A density can be unbounded at the end of its support.
        panel.set_ylim(0, min(3 * panel.get_ylim()[1], max(panel.get_ylim()[1], 1.05 * densities.max())))
        panel.plot(values, densities, color=BLUE, label=marginal.fits[0].name)
        panel.legend()
    panel.set_ylabel("density")


def _draw_probability_plot(panel: Axes, sample: FloatArray, marginal: Marginal) -> None:
    """Draw the `sample`, and `marginal` with its envelopes, as a normal probability plot."""
    sample_scores = ndtri((np.arange(len(sample)) + 0.5) / len(sample))
    scores = np.linspace(-1, 1, GRID_SIZE) * max(MIN_PLOTTED_SCORE, sample_scores[-1])
    estimate, low, high = (other.from_scores(scores) for other in (marginal, *marginal.envelopes))
    panel.fill_betweenx(scores, low, high, color=BLUE, alpha=0.2, linewidth=0)
    panel.plot(estimate, scores, color=BLUE)
    panel.scatter(np.sort(sample), sample_scores, s=9, color=GREY, zorder=3, rasterized=True)
    panel.set_yticks(ndtri(PROBABILITY_TICKS), [f"{probability:g}" for probability in PROBABILITY_TICKS])
    panel.set_ylabel("probability of a smaller value")
