"""Figures of the surrogate's accuracy."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from alwpr_cli.core.arrays import FloatArray, IntArray
from alwpr_cli.numerics.arithmetic import Z_95
from alwpr_cli.report import plot_style
from alwpr_cli.report.blocks import Plot
from alwpr_cli.report.plot_style import (
    BLUE,
    GREY,
    LINE_COLORS,
    ORANGE,
    RED,
    abridge_text,
    add_legend,
    create_panels,
    draw_on_mesh,
)
from alwpr_cli.report.report_data import MAX_PLOTTED_OUTPUT_COUNT, ReportData
from alwpr_cli.surrogates.model import FittedModel

# More markers than this overlap in a panel.
MAX_MARKER_COUNT = 1500
# Fewer updates show no trend.
MIN_UPDATE_COUNT = 3
# Nor does an RMS error over the std that has always been below this, which is rounding error.
EXACT_ERROR = 1e-6
# With a smaller RMS error over the std, all markers of a parity plot lie on its diagonal.
MIN_PARITY_ERROR = 0.05


def _list_checked_names(data: ReportData) -> list[str]:
    """Return the solver's outputs that are not constant, those with the largest error first."""
    model, errors = data.model, data.model.errors_by_output
    ranges = model.layout.sum_by_output(np.ptp(model.data.values, axis=0))
    names = [name for name, spread in zip(model.layout.shapes, ranges, strict=True) if spread > 0]
    return sorted(names, key=lambda name: (name not in data.thresholds, -errors[name]))[
        :MAX_PLOTTED_OUTPUT_COUNT
    ]


def plot_convergence(data: ReportData) -> Iterator[Plot]:
    """Plot the estimated error and the output variance against the run count."""
    updates, model, names = data.study.updates, data.model, _list_checked_names(data)
    is_exact = all(error < EXACT_ERROR for update in updates for error in update.errors.values())
    if len(updates) < MIN_UPDATE_COUNT or is_exact or not names:
        return
    run_counts, colors = (
        np.cumsum([len(u.runs) for u in updates]),
        dict(zip(names, LINE_COLORS, strict=False)),
    )
    # The recorded variance is over all inputs, which says nothing if some of them are design inputs.
    has_variance, has_xi = not len(model.inputs.design_axes), "xi" in updates[-1].diagnostics
    figure, panels = create_panels(1 + has_variance + has_xi)
    lines = {
        name: panels[0].plot(run_counts, [u.errors.get(name, np.nan) for u in updates], ".-", color=color)[0]
        for name, color in colors.items()
    }
    # With another goal, the tolerance limits another error.
    if (tolerance := data.config.sampling.tolerance) and updates[-1].goal_error == updates[-1].bound:
        lines["tolerance"] = panels[0].axhline(tolerance, color=GREY, linestyle="--")
    add_legend(panels[0], lines, ncols=1 + (len(lines) > 3))
    panels[0].set_title("Estimated RMS error / std")
    if has_variance:
        _draw_variance_history(panels[1], model, colors)
    if has_xi:
        panels[-1].plot(run_counts, [u.diagnostics.get("xi", np.nan) for u in updates], ".-", color=BLUE)
        panels[-1].set_title("Mean weighted predictive variance")
    for panel in panels:
        panel.set_xlabel("runs")
        plot_style.set_log_scale(panel, "x")
        if any(np.any(np.asarray(line.get_ydata()) > 0) for line in panel.lines):
            plot_style.set_log_scale(panel, "y")
    yield Plot("convergence", "Convergence", "The error as it was estimated after each batch.", figure)


def _draw_variance_history(panel: Axes, model: FittedModel, colors: dict[str, str]) -> None:
    final_variances = model.estimate_monitored_variance()
    history = model.variance_history[model.variance_history[:, 0] < len(model.data)]
    for name, color in colors.items():
        indices = _find_monitored_indices(model, name)
        distances = np.linalg.norm(history[:, 1 + indices] - final_variances[indices], axis=1)
        panel.plot(
            history[:, 0], distances / (np.linalg.norm(final_variances[indices]) or 1), ".-", color=color
        )
    panel.set_title("Variance: relative distance from the last")


def _find_monitored_indices(model: FittedModel, name: str) -> IntArray:
    """Return the indices into `model.monitored_columns` that belong to the output `name`."""
    columns = model.layout.slices[name]
    return np.flatnonzero(
        (model.monitored_columns >= columns.start) & (model.monitored_columns < columns.stop)
    )


def plot_parity(data: ReportData) -> Iterator[Plot]:
    """Plot out-of-sample predictions against the solver: validation, prequential or cross-validation."""
    if not (names := _list_checked_names(data)):
        return
    model, columns = data.model, data.model.monitored_columns
    observed, (mean, std) = model.data.values[:, columns], model.prequential_predictions
    if data.validation_runs:
        caption = f"The {len(data.validation_runs)} independent runs of 'uqrun validate'."
        observed = data.study.get_output_rows(data.validation_runs)[:, columns]
        mean, variance = model.predict(data.fitted.get_points(data.validation_runs), columns)
        std = np.sqrt(variance)
    elif count := min(np.isfinite(mean[:, 0]).sum(), len(model.data) // 2):
        caption = (
            f"The last {count} runs, as predicted before they ran. Runs go where the surrogate is unsure, so "
            "typical errors are smaller."
        )
        observed, mean, std = observed[-count:], mean[-count:], std[-count:]
    else:
        caption = "Each run as predicted from the others (cross-validation)."
        mean = model.cross_validate()[:, columns]
    figure, panels = create_panels(len(names))
    for name, panel in zip(names, panels, strict=True):
        indices = _find_monitored_indices(model, name)
        stride = 1 + len(observed) * len(indices) // MAX_MARKER_COUNT
        _draw_parity(panel, *(array[::stride, indices].ravel() for array in (observed, mean, std)))
        panel.set_title(abridge_text(data.format_label(name)))
    if np.isfinite(std).any():
        caption += " Bars are 95% prediction intervals; orange marks one that misses the solver's value."
    yield Plot("predicted", "Out-of-sample predictions against the solver", caption, figure)


def _draw_parity(panel: Axes, observed: FloatArray, mean: FloatArray, std: FloatArray) -> None:
    observed, mean, std = (array[np.isfinite(observed)] for array in (observed, mean, std))
    errors = mean - observed
    is_parity = np.linalg.norm(errors) > MIN_PARITY_ERROR * np.linalg.norm(observed - observed.mean())
    y, limits = mean if is_parity else errors, np.array([observed.min(), observed.max()])
    panel.plot(limits, limits * is_parity, color=GREY, linewidth=0.8)
    panel.vlines(observed, y - Z_95 * std, y + Z_95 * std, color=BLUE, alpha=0.2)
    panel.scatter(
        observed, y, s=9, c=np.where(np.abs(errors) > Z_95 * std, ORANGE, BLUE), linewidths=0, zorder=3
    )
    if not is_parity and (limit := np.nanmax([1.2 * np.abs(errors).max(), 3 * np.median(std)])) > 0:
        panel.set_ylim(-limit, limit)  # One wide interval would hide all errors.
    panel.set(xlabel="solver", ylabel="predicted" if is_parity else "predicted - solver")


def plot_single_run(data: ReportData) -> Iterator[Plot]:
    """Plot each vector output at one input point, as predicted and as the solver returned it."""
    model, std = data.model, None
    if not (names := [name for name in _list_checked_names(data) if model.layout.sizes[name] > 1]):
        return
    if data.validation_runs:
        run, source = data.validation_runs[-1], "an independent run"
        mean, variance = (array[0] for array in model.predict(data.fitted.get_points([run])))
        std = np.sqrt(variance)
    else:
        run, mean, source = (
            data.study.training_runs[0],
            model.cross_validate()[0],
            "predicted from the other runs",
        )
    observed = data.study.get_output_rows([run])[0]
    for name in names:
        columns = model.layout.slices[name]
        errors = mean[columns] - observed[columns]
        if plot_style.is_planar(data.study.coordinates.get(name)):
            figure, panels = create_panels(3 + (std is not None), max_column_count=4)
            mesh, limit = plot_style.create_mesh(data.study.coordinates[name]), np.abs(errors).max()
            draw_on_mesh(panels[0], mesh, mean[columns], "predicted")
            draw_on_mesh(panels[1], mesh, observed[columns], "solver")
            draw_on_mesh(
                panels[2], mesh, errors, "predicted - solver", cmap="RdBu_r", vmin=-limit, vmax=limit
            )
            if std is not None:
                draw_on_mesh(panels[3], mesh, std[columns], "predicted std", cmap="magma")
        else:
            (figure, (left, right)), (x, x_label) = create_panels(2), data.get_curve_axis(name)
            left.plot(x, observed[columns], color=GREY, linewidth=3, label="solver")
            left.plot(x, mean[columns], color=ORANGE, linewidth=1, label="predicted")
            left.legend()
            left.set(xlabel=abridge_text(x_label), ylabel=abridge_text(data.format_label(name)))
            right.plot(x, errors, color=RED)
            right.set(xlabel=abridge_text(x_label), ylabel="predicted - solver")
            if std is not None:
                plot_style.draw_band(right, x, -Z_95 * std[columns], Z_95 * std[columns])
        yield Plot(f"run-{name}", f"{name} at one input point", f"Run {run.number}, {source}.", figure)
