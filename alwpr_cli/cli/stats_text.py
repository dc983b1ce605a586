"""Statistics as tables for a terminal."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.optimization.descriptions import (
    describe_constraint,
    describe_infeasibility,
    list_design_entries,
)
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.cli.posterior_text import format_calibration_header, format_posterior_rows
from alwpr_cli.config.problem import split_threshold_event
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.export.statistics_table import get_entry_names

MOMENT_KEYS = ("mean", "std", "variance", "skewness", "kurtosis")
SENSITIVITY_LABELS = {"sobol_first": "first-order", "sobol_total": "total", "shapley": "Shapley effect"}
# So that it fits on a screen, a long vector is shown by this many evenly spaced entries, and its extremes.
SHOWN_ENTRY_COUNT = 9
# Likewise, a table of sensitivities shows at most this many inputs, the most influential first.
MAX_SHOWN_INPUT_COUNT = 12
# The rows of a histogram, which fits a terminal of 24 lines.
HISTOGRAM_BIN_COUNT = 20
# The characters in its longest bar, which fits a terminal of 80 columns.
HISTOGRAM_WIDTH = 50
# An interval that lies below this probability needs no more runs, however wide it is.
NEGLIGIBLE_PROBABILITY = 1e-9


def format_statistics(results: Results) -> list[str]:
    """Return the results of `compute_statistics` as lines of text."""
    outputs, lines = _add_entry_labels(results), format_header(results)
    sections = [_format_table("Posterior", format_posterior_rows(results)), *_format_optimum(results)]
    sections += [_format_moments(outputs), *_format_sensitivities(outputs), _format_quantiles(outputs)]
    sections += [_format_probabilities(results), _format_yield(results), *_format_tolerances(results)]
    sections += [*_format_densities(outputs), *_format_covariance(results)]
    for section in filter(None, sections):
        lines += ["", *section]
    return lines


def _add_entry_labels(results: Results) -> Results:
    """Return the outputs of `results`, where each waveform has "labels" such as `v[12] t=0.5`."""
    outputs = dict(results["outputs"])
    for name, output in results["outputs"].items():
        if axis := output.get("over"):
            labels = [f"{name}[{index}] {axis}={time:g}" for index, time in enumerate(results["axes"][axis])]
            outputs[name] = output | {"labels": labels}
    return outputs


def format_header(results: Results) -> list[str]:
    """Return lines on the run counts, the failure region and the what-if overrides."""
    done_count, failed_count = results["runs"]["done"], results["runs"]["failed"]
    lines = [f"Runs: {done_count} done, {failed_count} failed. Intervals and ± are at 95%."]
    if counts := results.get("measurements"):
        samples = ", ".join(f"{name} from {count}" for name, count in counts.items())
        lines.append(f"The intervals include the uncertainty of estimating {samples} measurements.")
    if results["failed_probability"]:
        lines.append(
            f"The region where runs fail holds about {100 * results['failed_probability']:.2g}% of the input "
            "probability. The intervals allow for the unknown outputs there."
        )
    for name, output in results["outputs"].items():
        if "noise_share" in output:
            share = _format_interval(Estimate.from_results(output, "noise_share"), ".1%")
            lines.append(f"{name} is noisy, and its statistics include the noise: {share} of its variance.")
        if "undefined_probability" in output:
            probability = _format_probability(Estimate.from_results(output, "undefined_probability"))
            lines.append(f"{name} does not exist with a probability of {probability}.")
    if results.get("failed_as") == "event":
        lines.append("A failed run counts as the event, and as out of specification.")
    if "changes" in results:
        lines.append(f"What if: {'; '.join(results['changes'])}")
    if "design" in results:
        lines.append(f"Design: {', '.join(map(' = '.join, list_design_entries(results['design'])))}")
    lines += describe_infeasibility(results["optimum"]) if "optimum" in results else ()
    return lines + format_calibration_header(results)


def format_plus_minus(estimate: Estimate) -> str:
    """Format a scalar as `1760.6 ± 0.2`, to two significant digits of the interval's longer side."""
    if not np.isfinite(estimate).all():
        return _format_interval(estimate, ".4g")
    value, low, high = map(float, estimate)
    error = max(value - low, high - value)
    if error <= 1e-10 * abs(value):
        return f"{value + 0.0:.10g}"
    decimals, exponent = 1 - math.floor(math.log10(error)), math.floor(math.log10(max(abs(value), error)))
    if not -4 <= exponent < 7:
        return f"{value:.{exponent + decimals}e} ± {error:.1e}"
    value_text, error_text = (f"{round(x, decimals) + 0.0:.{max(0, decimals)}f}" for x in (value, error))
    return f"{value_text} ± {error_text}" if decimals <= 6 else f"{value_text} ± {error:.1e}"


def _format_interval(estimate: Estimate, spec: str) -> str:
    value, low, high = estimate
    return "undefined" if np.isnan(value) else f"{value:{spec}} [{low:{spec}}, {high:{spec}}]"


def _format_probability(estimate: Estimate) -> str:
    """Show three significant digits of the probability, or of its complement."""
    decimals = max(4, 2 - math.floor(math.log10(1 - estimate.value or 1)))
    return _format_interval(estimate, ".2e" if estimate.value < 0.01 else f".{decimals}f")


def _format_table(title: str, rows: Sequence[Sequence[str]]) -> list[str]:
    """Align `rows` under their header row; a row of one cell is a note. A header alone gives no lines."""
    widths = [max(map(len, column)) for column in zip(*(row for row in rows if len(row) > 1), strict=True)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows]
    return [title, *lines] if len(rows) > 1 else []


def _select_evenly(size: int, count: int) -> set[int]:
    return {*np.linspace(0, size - 1, count).round().astype(int).tolist()}


def _format_entry_rows(
    name: str, output: Results, estimates: Sequence[Estimate], *criteria: FloatArray
) -> list[list[str]]:
    """Return a row per entry. A long vector is abridged, but keeps the argmax of each of `criteria`."""
    labels = output.get("labels") or get_entry_names(name, estimates[0].value)
    indices, size = set(range(len(labels))), len(labels)
    if size > 2 * SHOWN_ENTRY_COUNT:
        extremes = {int(np.nan_to_num(values, nan=-np.inf).argmax()) for values in criteria}
        indices = _select_evenly(size, SHOWN_ENTRY_COUNT) | extremes
    rows = [
        [labels[i], *(format_plus_minus(e.select_entries(i)) for e in estimates)] for i in sorted(indices)
    ]
    if len(rows) < size:
        rows.append(
            [f"({len(rows)} of the {size} entries of {name}, its extremes among them; -o FILE writes all)"]
        )
    return rows


def _format_optimum(results: Results) -> Iterator[list[str]]:
    if not (optimum := results.get("optimum")):
        return
    objective = _format_interval(Estimate.from_results(optimum, "objective"), ".6g")
    yield ["Optimum" if optimum["is_optimized"] else "Objective", f"  {optimum['goal']}: {objective}"]
    rows = [["constraint", "value", "state"]]
    for text in optimum["constraints"]:
        estimate = Estimate.from_results(optimum, "constraints", text)
        # The digits must resolve the distance from the limit, also for a yield of 0.999999.
        is_near_one = 0.99 < optimum["limits"][text] < 1 and 0 <= estimate.low <= estimate.high <= 1
        value = _format_probability(estimate) if is_near_one else _format_interval(estimate, ".4g")
        rows.append([text, value, describe_constraint(optimum, text)])
    yield _format_table("Constraints", rows)


def _format_moments(outputs: Results) -> list[str]:
    rows = [["output", *MOMENT_KEYS]]
    for name, output in outputs.items():
        if "mean" in output:
            estimates = [Estimate.from_results(output, key) for key in MOMENT_KEYS]
            rows += _format_entry_rows(
                name, output, estimates, output["mean"], -output["mean"], output["std"]
            )
    if any("inf]" in cell for row in rows for cell in row):
        rows.append(["(an open interval means that the moment depends on a heavy tail beyond all runs)"])
    return _format_table("Moments", rows)


def _format_quantiles(outputs: Results) -> list[str]:
    rows: list[list[str]] = []
    for name, output in outputs.items():
        if "quantiles" in output:
            estimates = [Estimate.from_results(output, "quantiles", level) for level in output["quantiles"]]
            rows = rows or [["output", *output["quantiles"]]]
            rows += _format_entry_rows(name, output, estimates, estimates[-1].value, -estimates[0].value)
            if np.isnan([e.value for e in estimates]).any() and "undefined_probability" not in output:
                rows.append([f"(a level this far out needs one entry at a time: --output-name '{name}[0]')"])
    return _format_table("Quantiles", rows)


def _format_sensitivities(outputs: Results) -> Iterator[list[str]]:
    for name, output in outputs.items():
        if not (keys := [key for key in SENSITIVITY_LABELS if key in output]):
            continue
        suffix, is_correlated = "_aggregate" if f"{keys[0]}_aggregate" in output else "", "shapley" in output
        title = f"{'Shapley effects' if is_correlated else 'Sobol indices'} of {name}"
        title += (
            ", aggregated over its entries" * bool(suffix) + " (the inputs are correlated)" * is_correlated
        )
        ranking = output[keys[-1] + suffix]
        if np.isnan(list(ranking.values())).all():
            yield [f"{title}: {_describe_undefined_result(output)}."]
            continue
        rows = [["input", *(SENSITIVITY_LABELS[key] for key in keys)]]
        for input_name in sorted(ranking, key=ranking.get, reverse=True)[:MAX_SHOWN_INPUT_COUNT]:
            estimates = [Estimate.from_results(output, key + suffix, input_name) for key in keys]
            rows.append([input_name, *(_format_interval(estimate, ".4f") for estimate in estimates)])
        if len(ranking) > MAX_SHOWN_INPUT_COUNT:
            rows.append([f"(the {MAX_SHOWN_INPUT_COUNT} largest of {len(ranking)}; -o FILE writes all)"])
        yield _format_table(title, rows)


def _describe_undefined_result(output: Results) -> str:
    is_partial = "undefined_probability" in output
    return f"undefined, since it {'does not always exist' if is_partial else 'is constant'}"


def _format_probabilities(results: Results) -> list[str]:
    rows, has_wide_interval = [["event", "probability"]], False
    for text in results.get("exceed", ()):
        estimate, parts = Estimate.from_results(results, "exceed", text), split_threshold_event(text)
        name, _, _, *limit = parts or [""] * 3
        output, label = results["outputs"].get(name, {}), name + "".join(limit)
        is_vector = label in output.get("exceed_any", ())
        rows.append([f"{text} in any entry" if is_vector else text, _format_probability(estimate)])
        if is_vector and label in output.get("exceed", ()):
            entries = Estimate.from_results(output, "exceed", label)
            index = int(entries.value.argmax())
            probability = _format_probability(entries.select_entries(index))
            rows.append([f"{name}[{index}]{''.join(limit)}, the likeliest", probability])
        has_wide_interval |= bool(estimate.high > np.maximum(2 * estimate.low, NEGLIGIBLE_PROBABILITY))
    if has_wide_interval and not results["failed_probability"] and "measurements" not in results:
        rows.append(["(to narrow a wide interval, name the event in sampling.exceed and fit with more runs)"])
    return _format_table("Probabilities", rows)


def _format_yield(results: Results) -> list[str]:
    if "yield" not in results:
        return []
    rows = [["specification", "yield", "out of specification"]]
    for name, entry in [*results["specs"].items(), ("(all together)", results)]:
        estimate = Estimate.from_results(entry, "yield")
        rows.append([name, _format_probability(estimate), _format_probability(estimate.subtract_from(1))])
    return _format_table("Yield", rows)


def _format_tolerances(results: Results) -> Iterator[list[str]]:
    for text, entry in results.get("tolerances", {}).items():
        label, sign = ("yield", -1) if text == "yield" else (f"P({text})", 1)
        rows, changes = [["input", label, "change"]], entry["change"]
        for name in sorted(changes, key=lambda name: sign * changes[name])[:MAX_SHOWN_INPUT_COUNT]:
            probability, change = (
                Estimate.from_results(entry, key, name) for key in ("probability", "change")
            )
            rows.append([name, _format_probability(probability), _format_interval(change, "+.3g")])
        if len(changes) > MAX_SHOWN_INPUT_COUNT:
            rows.append([f"(the best {MAX_SHOWN_INPUT_COUNT} of {len(changes)}; -o FILE writes all)"])
        yield _format_table(f"{label[0].upper()}{label[1:]} with one input's spread halved, best first", rows)
        title = f"Most probable point {'out of specification' if text == 'yield' else f'of {text}'}"
        if np.isnan(index := entry["reliability_index"]):
            yield [f"{title}: none was found."]
            continue
        rows = [[name, _format_input_value(value)] for name, value in entry["failure_point"].items()]
        yield _format_table(f"{title} (reliability index {index:.3g})", [["input", "value"], *rows])


def _format_input_value(value: object) -> str:
    cells = [cell if isinstance(cell, str) else f"{cell:.6g}" for cell in np.ravel(np.array(value)).tolist()]
    return ", ".join(cells[:SHOWN_ENTRY_COUNT] + ["..."] * (len(cells) > SHOWN_ENTRY_COUNT))


def _format_densities(outputs: Results) -> Iterator[list[str]]:
    for name, output in outputs.items():
        if "pdf" not in output:
            continue
        x, density, masses = (output["pdf"].get(key) for key in ("x", "density", "point_masses"))
        if masses and x.ndim == 1:
            estimate = Estimate.from_results(masses, "probability")
            rows = [
                [f"{name} = {location:.10g}", _format_probability(estimate.select_entries(index))]
                for index, location in enumerate(masses["x"])
            ]
            yield _format_table(f"Point masses of {name}", [["value", "probability"], *rows])
        if x.ndim > 1:
            yield [
                f"Densities of {name}: -o FILE writes all {len(x)}, and --output-name '{name}[0]' draws one."
            ]
        elif np.isnan(x).any():
            yield [] if masses else [f"Density of {name}: {_describe_undefined_result(output)}."]
        else:
            edges = np.linspace(x[0], x[-1], HISTOGRAM_BIN_COUNT + 1)
            cdf = np.append(0, np.cumsum(np.diff(x) * (density[1:] + density[:-1]) / 2))
            heights = np.diff(np.interp(edges, x, cdf)) / np.diff(edges)
            digits = 3 + max(0, math.ceil(math.log10(np.abs(edges).max() / (x[-1] - x[0]))))
            rows = [
                [
                    f"{center:.{digits}g}",
                    f"{height:.3g}",
                    "#" * round(HISTOGRAM_WIDTH * height / heights.max()),
                ]
                for center, height in zip((edges[1:] + edges[:-1]) / 2, heights, strict=True)
            ]
            yield _format_table(f"Density of {name}", [[name, "density", ""], *rows])


def _format_covariance(results: Results) -> Iterator[list[str]]:
    if not (covariance := results.get("covariance")):
        return
    names = covariance["columns"]
    indices = sorted(_select_evenly(len(names), SHOWN_ENTRY_COUNT - 1))
    for title, key, spec in (("Covariance", "matrix", " .4g"), ("Correlation", "correlation", " .4f")):
        rows = [["", *(f" {names[i]}" for i in indices)]]
        for i in indices:
            cells = (
                "undefined" if np.isnan(value) else f"{value:{spec}}" for value in covariance[key][i, indices]
            )
            rows.append([names[i], *cells])
        if len(indices) < len(names):
            rows.append([f"({len(indices)} of {len(names)} rows and columns; -o FILE writes all)"])
        yield _format_table(title, rows)
