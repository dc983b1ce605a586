"""Figures of the statistics: densities, quantile bands of vectors, sensitivities and correlations."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.report import plot_style
from alwpr_cli.report.blocks import Plot
from alwpr_cli.report.overview import compute_quantile_curves
from alwpr_cli.report.plot_style import (
    BLUE,
    GREEN,
    GREY,
    LINE_COLORS,
    MAX_TICK_LABEL_LENGTH,
    ORANGE,
    RED,
    abridge_text,
    add_legend,
    create_panels,
    draw_band,
)
from alwpr_cli.report.report_data import ReportData

# A bar chart has room for this many inputs, the most influential first.
MAX_PLOTTED_INPUT_COUNT = 10
# A panel has room for the labels of this many point masses.
MAX_LABELLED_MASS_COUNT = 6
# A density's axis omits this probability on each side, so that a heavy tail does not flatten it.
HIDDEN_TAIL_PROBABILITY = 5e-4
# A threshold farther from the distribution than this many of its widths would compress it to a line.
MAX_THRESHOLD_DISTANCE = 3
# A correlation matrix has room for the labels of this many rows.
MAX_LABELLED_ROW_COUNT = 12
SENSITIVITY_LABELS = {"sobol_first": "first order", "sobol_total": "total", "shapley": "Shapley effect"}


def plot_densities(data: ReportData) -> Iterator[Plot]:
    if not (distributions := data.distributions):
        return
    figure, panels = create_panels(len(distributions))
    sentences = {}
    for panel, (name, results) in zip(panels, distributions.items(), strict=True):
        pdf, has_density = results["pdf"], np.isfinite(results["pdf"]["x"]).all()
        panel.set_xlabel(abridge_text(data.format_label(name)))
        if has_density:
            _draw_density(panel, pdf, [*results["quantiles"].values()])
            sentences[0] = "90% of the probability lies between the dotted lines. The band is a 95% interval."
        if "point_masses" in pdf:
            _draw_point_masses(panel, pdf["point_masses"], has_density)
            sentences[1] = "A green marker gives the probability of exactly that value."
        if thresholds := data.thresholds.get(name) or data.thresholds.get(name.rpartition("[")[0]):
            _draw_thresholds(panel, thresholds, "x")
            sentences[2] = "Red lines are thresholds."
    yield Plot("densities", "Distributions", " ".join(sentences[key] for key in sorted(sentences)), figure)


def _draw_density(panel: Axes, pdf: Results, quantiles: Sequence[float]) -> None:
    x, density = pdf["x"], pdf["density"]
    draw_band(panel, x, *pdf["density_interval"])
    panel.plot(x, density, color=BLUE)
    for quantile in quantiles:
        panel.axvline(quantile, color=GREY, linestyle=":", linewidth=1)
    cdf = np.append(0, np.cumsum(np.diff(x) * (density[1:] + density[:-1])))
    low, high = np.interp([HIDDEN_TAIL_PROBABILITY, 1 - HIDDEN_TAIL_PROBABILITY], cdf / cdf[-1], x)
    limits = [low, high, *pdf.get("point_masses", {}).get("x", ())]
    margin = 0.06 * np.ptp(limits)
    panel.set(ylabel="density", xlim=(min(limits) - margin, max(limits) + margin))
    panel.set_ylim(0, min(1.5 * density.max(), 1.1 * np.nanmax(pdf["density_interval"])))


def _draw_point_masses(panel: Axes, masses: Results, has_density: bool) -> None:
    """Draw a stem per mass. Beside a density, which has other units, the panel's height stands for 1.2."""
    x, (value, low, high) = masses["x"], Estimate.from_results(masses, "probability")
    scale = panel.get_ylim()[1] / 1.2 if has_density else 1.0
    panel.vlines(x, 0, scale * value, color=GREEN, linewidth=2.5)
    panel.errorbar(
        x,
        scale * value,
        scale * np.array([value - low, high - value]),
        fmt="o",
        color=GREEN,
        ecolor="black",
        elinewidth=0.8,
        capsize=2,
    )
    if is_labelled := len(x) <= MAX_LABELLED_MASS_COUNT:
        for location, probability, top in zip(x, value, scale * high, strict=True):
            text = f"{100 * probability:.3g}%"
            panel.annotate(
                text,
                (location, top),
                (0, 5),
                textcoords="offset points",
                ha="center",
                bbox={"color": "white", "pad": 0.5},
            )
    if not has_density:
        panel.margins(x=0.2)
        panel.set(ylabel="probability", ylim=(0, 1.2 * high.max()))
        if is_labelled:
            panel.set_xticks(x, [f"{location:.4g}" for location in x])


def _draw_thresholds(panel: Axes, thresholds: Sequence[float], axis_name: str) -> None:
    """Draw a labelled line across the axis "x" or "y" at each threshold; name a distant one at the edge."""
    is_vertical = axis_name == "x"
    low, high = limits = panel.get_xlim() if is_vertical else panel.get_ylim()
    reach = MAX_THRESHOLD_DISTANCE * (high - low)
    for value in thresholds:
        if is_near := low - reach < value < high + reach:
            (panel.axvline if is_vertical else panel.axhline)(value, color=RED, linewidth=1.2)
            margin = 0.06 * (max(high, value) - min(low, value))
            limits = min(limits[0], value - margin), max(limits[1], value + margin)
        position = value if is_near else np.clip(value, *limits)
        panel.annotate(
            f"{value:g}" + ("" if is_near else " (off the axis)"),
            (position, 1) if is_vertical else (1, position),
            (0, 2),
            xycoords=("data", "axes fraction") if is_vertical else ("axes fraction", "data"),
            textcoords="offset points",
            ha="right" if not is_vertical or position < value else "center" if is_near else "left",
            color=RED,
            annotation_clip=False,
        )
    panel.set(**{f"{axis_name}lim": limits})


def plot_vector_distributions(data: ReportData) -> Iterator[Plot]:
    """Plot each vector's quantile bands along its axis, or its mean on its mesh; and its std."""
    for name in data.vector_names:
        results, label = data.statistics["outputs"][name], data.format_label(name)
        (figure, (left, right)), std = create_panels(2), Estimate.from_results(results, "std")
        if plot_style.is_planar(data.study.coordinates.get(name)):
            mesh, caption = plot_style.create_mesh(data.study.coordinates[name]), ""
            plot_style.draw_on_mesh(left, mesh, results["mean"], f"mean of {label}")
            plot_style.draw_on_mesh(right, mesh, std.value, f"std of {label}", cmap="magma")
        else:
            x, x_label = data.get_curve_axis(name)
            output = data.select_outputs(name)
            median, *edges = compute_quantile_curves(output, (0.5, 0.25, 0.75, 0.05, 0.95))
            artists = {
                "median": left.plot(x, median, color=BLUE, linewidth=1.2)[0],
                "50%": draw_band(left, x, *edges[:2], alpha=0.35),
                "90%": draw_band(left, x, *edges[2:], alpha=0.18),
            }
            add_legend(left, artists, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderpad=0)
            _draw_thresholds(left, data.thresholds.get(name, ()), "y")
            draw_band(right, x, std.low, std.high, color=ORANGE, alpha=0.5)
            right.plot(x, std.value, color=BLUE, linewidth=1.2)
            left.set(xlabel=abridge_text(x_label), ylabel=abridge_text(label))
            right.set(xlabel=abridge_text(x_label), ylabel=abridge_text(f"std of {label}"), ylim=(0, None))
            caption = (
                "At each position, the blue bands hold 50% and 90% of the values. The orange band, where "
                "it is wide enough to see, is the 95% interval of the standard deviation."
            )
        yield Plot(f"moments-{name}", f"Distribution of {name}", caption, figure)


def plot_sensitivities(data: ReportData) -> Iterator[Plot]:
    if not (tables := {name: t for name in data.plotted_names if (t := data.get_sensitivities(name))}):
        return
    figure, panels = create_panels(len(tables))
    for panel, (name, table) in zip(panels, tables.items(), strict=True):
        input_names, bars = [*data.rank_inputs(name)][:MAX_PLOTTED_INPUT_COUNT], {}
        for index, (key, estimates) in enumerate(table.items()):
            y = np.arange(len(input_names)) + 0.4 * index - 0.2 * (len(table) - 1)
            values, lows, highs = np.transpose([estimates[input_name] for input_name in input_names])
            bars[SENSITIVITY_LABELS[key]] = panel.barh(y, values, 0.8 / len(table), color=LINE_COLORS[index])[
                0
            ]
            panel.hlines(y, lows, highs, color="black", linewidth=1)
        label_rows(panel, input_names)
        panel.set(title=abridge_text(data.format_name(name)), xlabel="share of the variance", xlim=(0, None))
    caption = "Black lines are 95% intervals."
    if "shapley" not in table:
        caption = f"Blue is the effect of an input alone; orange includes its interactions. {caption}"
    if data.vector_names:
        caption += " For a vector, the entries are weighted by their variance."
    kind = "Shapley effects" if "shapley" in table else "Sobol indices"
    yield Plot("sensitivities", f"Sensitivities: {kind}", caption, figure)


def label_rows(panel: Axes, names: Sequence[str]) -> None:
    """Label the rows of a horizontal bar chart, from the top."""
    panel.set_yticks(range(len(names)), [abridge_text(name, MAX_TICK_LABEL_LENGTH) for name in names])
    panel.set_ylim(len(names) - 0.4, -0.6)


def plot_sensitivity_curves(data: ReportData) -> Iterator[Plot]:
    """Plot the leading inputs' sensitivities along each waveform."""
    if not (names := [n for n in data.vector_names if n in data.layout.axes and data.rank_inputs(n)]):
        return
    figure, panels = create_panels(len(names))
    for panel, name in zip(panels, names, strict=True):
        results, (x, x_label) = data.statistics["outputs"][name], data.get_curve_axis(name)
        curves = results[[*data.get_sensitivities(name)][-1]]
        lines = {
            input_name: panel.plot(x, curves[input_name], color=color, linewidth=1.2)[0]
            for input_name, color in zip(data.rank_inputs(name), LINE_COLORS[:4], strict=False)
        }
        add_legend(panel, lines, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, borderpad=0)
        panel.set(
            xlabel=abridge_text(x_label),
            ylabel=abridge_text(f"share of the variance of {name}"),
            ylim=(0, 1.02),
        )
    caption = "The share of the most influential inputs at each position, including their interactions."
    yield Plot("sensitivity-curves", "Sensitivities along the waveforms", caption, figure)


def plot_correlations(data: ReportData) -> Iterator[Plot]:
    if not (covariance := data.statistics.get("covariance")):
        return
    (figure, (panel,)), names = create_panels(1), covariance["columns"]
    image = panel.imshow(covariance["correlation"], cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    plot_style.add_color_bar(panel, image)
    indices = range(0, len(names), 1 + (len(names) - 1) // MAX_LABELLED_ROW_COUNT)
    labels = [abridge_text(names[index], MAX_TICK_LABEL_LENGTH) for index in indices]
    panel.set_xticks(indices, labels, rotation=90)
    panel.set_yticks(indices, labels)
    yield Plot("correlations", "Correlations between the outputs", "", figure)
