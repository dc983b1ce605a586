"""The figures of a calibration."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes

from alwpr_cli.analysis.calibration.posterior import CalibratedInputs
from alwpr_cli.analysis.calibration.summary import split_parameters
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.numerics.selection import subsample_indices
from alwpr_cli.outputs.measurements import MeasuredOutput
from alwpr_cli.report.blocks import Plot
from alwpr_cli.report.plot_style import BLUE, GREY, ORANGE, create_panels, draw_band
from alwpr_cli.report.report_data import ReportData

# Each panel takes about 0.1 s to draw, so a figure has four rows of marginals,
MAX_MARGINAL_COUNT = 12
# and this many panels of pairs or of measured outputs.
MAX_PANEL_COUNT = 6
# The bins of a histogram, each of which gets about a hundred independent draws.
BIN_COUNT = 40
# The points of a scatter plot and the samples of a band: enough for its shape and for 2.5% tails.
SAMPLE_COUNT = 1024
# With more distinct experiments than this, their curves could not be told apart.
MAX_CURVE_COUNT = 8


def plot_marginals(data: ReportData, inputs: CalibratedInputs) -> Plot:
    """Plot the best determined parameters, in the config's order."""
    posterior, samples = data.statistics["posterior"], data.statistics["samples"]
    priors = split_parameters(inputs, inputs.prior_points)
    shown = sorted(priors, key=lambda name: posterior[name]["std_ratio"])[:MAX_MARGINAL_COUNT]
    figure, panels = create_panels(len(shown))
    for panel, name in zip(panels, (name for name in priors if name in shown), strict=True):
        for values, color, label in (
            (priors[name], GREY, "prior"),
            (samples[name].ravel(), BLUE, "posterior"),
        ):
            if "probabilities" in posterior[name]:
                levels, counts = np.unique(values, return_counts=True)
                panel.stem(levels, counts / counts.max(), markerfmt="o", basefmt=" ", label=label)
                for artist in panel.containers[-1]:
                    artist.set_color(color)
            else:
                counts, edges = np.histogram(values, BIN_COUNT, tuple(np.quantile(values, [0.002, 0.998])))
                panel.stairs(
                    counts / counts.max(), edges, fill=True, color=color, alpha=0.5, linewidth=1, label=label
                )
        panel.set(xlabel=data.format_label(name), yticks=[], ylim=(0, 1.3))
    panels[0].legend(ncols=2)
    caption = (
        "Each distribution is scaled to the same height. The narrower the posterior, the more the data say."
    )
    return Plot("posterior", "Before and after calibration", caption, figure)


def plot_pairs(data: ReportData, inputs: CalibratedInputs) -> Iterator[Plot]:
    correlation, samples = data.statistics["calibration"]["correlation"], data.statistics["samples"]
    names, matrix = correlation["parameters"], correlation["matrix"]
    pairs = sorted(combinations(range(len(names)), 2), key=lambda pair: -abs(matrix[pair]))[:MAX_PANEL_COUNT]
    if not pairs:
        return
    figure, panels = create_panels(len(pairs))
    indices = subsample_indices(np.arange(len(inputs.chains.samples)), SAMPLE_COUNT)
    for panel, pair in zip(panels, pairs, strict=True):
        first, second = (names[index] for index in pair)
        panel.plot(
            samples[first].flat[indices],
            samples[second].flat[indices],
            ".",
            color=BLUE,
            markersize=2,
            alpha=0.5,
            rasterized=True,
        )
        panel.set(
            xlabel=data.format_label(first),
            ylabel=data.format_label(second),
            title=f"correlation {matrix[pair]:.2f}",
        )
        panel.locator_params(nbins=4)
    caption = (
        "Samples of the posterior, for the most correlated pairs. Along a narrow ridge, the measurements "
        "cannot tell one parameter from the other. Separate clouds are different solutions."
    )
    yield Plot("posterior_pairs", "Pairs of parameters", caption, figure)


def plot_predictions(data: ReportData, inputs: CalibratedInputs) -> Plot:
    rng = create_rng(data.config.seed, RandomStream.POSTERIOR, 1)
    replicates = inputs.likelihood.simulate_measurements(inputs.select_draws(SAMPLE_COUNT), rng)
    figure, panels = create_panels(min(2 * len(replicates), MAX_PANEL_COUNT), max_column_count=2)
    for index, (errors, values) in enumerate(
        zip(inputs.likelihood.error_models, replicates[: len(panels) // 2], strict=False)
    ):
        band, measured = np.quantile(values, [0.025, 0.5, 0.975], axis=0), errors.measured
        residuals = replace(measured, values=measured.values - band[1])
        _draw_predictions(panels[2 * index], data, inputs, measured, band)
        _draw_predictions(panels[2 * index + 1], data, inputs, residuals, band - band[1])
        panels[2 * index + 1].set_title("minus the median")
    caption = (
        "Points are the measurements. Blue is the posterior predictive median and its 95% range, which "
        "includes noise and discrepancy. About one point in twenty should lie outside, with no pattern."
    )
    return Plot("measurements", "Measurements against the calibrated model", caption, figure)


def _draw_predictions(
    panel: Axes, data: ReportData, inputs: CalibratedInputs, measured: MeasuredOutput, band: FloatArray
) -> None:
    """Draw the (3, N) `band` along the vector, or else along a condition if only one varies, or by row."""
    assert data.study.measurements
    conditions = data.study.measurements.get_columns(inputs.columns)[measured.rows]
    varying = np.flatnonzero(np.ptp(conditions, axis=0) > 0)
    curves = inputs.likelihood.experiments.row_indices[measured.rows]
    if np.ptp(measured.positions) and len(set(curves)) <= MAX_CURVE_COUNT:
        x, label = measured.positions, data.config.axis_names.get(measured.name, "entry")
    elif (
        not np.ptp(measured.positions)
        and len(varying) == 1
        and inputs.columns[varying[0]] not in inputs.categories
    ):
        x, label, curves = conditions[:, varying[0]], inputs.columns[varying[0]], np.arange(len(curves))
    else:
        x, label, curves = np.arange(1.0, len(curves) + 1), "measured value", np.arange(len(curves))
    is_alone = np.bincount(curves)[curves] == 1
    panel.errorbar(
        x[is_alone],
        band[1, is_alone],
        np.abs(band[::2] - band[1])[:, is_alone],
        fmt="_",
        color=BLUE,
        alpha=0.6,
    )
    for curve in np.unique(curves[~is_alone]):
        order = (indices := np.flatnonzero(curves == curve))[np.argsort(x[indices])]
        draw_band(panel, x[order], band[0, order], band[2, order])
        panel.plot(x[order], band[1, order], color=BLUE, linewidth=1)
    panel.plot(x, measured.values, ".", color=ORANGE, markersize=5, rasterized=len(x) > SAMPLE_COUNT)
    panel.set(xlabel=data.format_label(label), ylabel=data.format_label(measured.name))
