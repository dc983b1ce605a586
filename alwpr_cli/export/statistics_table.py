"""Statistics as CSV, JSON or HDF5 files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from alwpr_cli.analysis.estimate import Estimate, serialize_estimates
from alwpr_cli.analysis.optimization.descriptions import describe_constraint, flatten_design
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.config.problem import split_threshold_event
from alwpr_cli.export.posterior_samples import write_inference_data, write_sample_table
from alwpr_cli.io.writers import (
    format_number_rows,
    format_text_cell,
    get_file_format,
    write_csv,
    write_hdf5,
    write_json,
)


def write_statistics(path: Path, results: Results) -> None:
    """Write `results` in the format of the suffix of `path`."""
    match get_file_format(path):
        case _ if path.suffix.lower() == ".nc":
            write_inference_data(path, results["samples"])
        case "csv" if "samples" in results and not (
            results["outputs"] or {"covariance", "exceed", "yield"} & {*results}
        ):
            write_sample_table(path, results["samples"])
        case "json":
            write_json(path, {key: value for key, value in results.items() if key != "samples"})
        case "hdf5":
            write_hdf5(path, results)
        case "csv":
            write_csv(path, *_tabulate_results(results))


def get_entry_names(name: str, values: Any) -> list[str]:
    """Return `name` for scalar `values`, and `name[0]`, `name[1]`, ... for a vector."""
    return [f"{name}[{index}]" for index in range(len(values))] if np.ndim(values) else [name]


def _tabulate_optimum(optimum: Results) -> Iterator[list[str]]:
    """Yield a row for each design value, for the objective, and for each constraint."""
    for name, value in flatten_design(optimum["design"]).items():
        yield [name, format_text_cell(value) if isinstance(value, str) else repr(value), "", "", ""]
    rows = {optimum["goal"]: (Estimate.from_results(optimum, "objective"), "")}
    for text in optimum["constraints"]:
        rows[text] = Estimate.from_results(optimum, "constraints", text), describe_constraint(optimum, text)
    for label, (estimate, state) in rows.items():
        yield [*next(_format_rows([label], np.array([estimate]))), format_text_cell(state)]


def _tabulate_results(results: Results) -> tuple[list[str], Iterator[list[str]]]:
    """Return the CSV header and rows. A covariance matrix or densities fill the table alone."""
    outputs = results["outputs"]
    if "optimum" in results and not (outputs or results.keys() & {"exceed", "yield", "covariance"}):
        return ["name", "value", "low", "high", "state"], _tabulate_optimum(results["optimum"])
    if covariance := results.get("covariance"):
        return ["output", *covariance["columns"]], _format_rows(covariance["columns"], covariance["matrix"])
    if any("pdf" in output for output in outputs.values()):
        return _tabulate_densities({name: output for name, output in outputs.items() if "pdf" in output})
    # A vector has a group of rows for its entries, then one row for its aggregated statistics.
    groups = []
    for name, output in outputs.items():
        for ndim in (1, 0):
            if columns := {key: value for key, value in _flatten_estimates(output) if np.ndim(value) == ndim}:
                axis = {output["over"]: results["axes"][output["over"]]} if ndim and "over" in output else {}
                groups.append((name, axis | columns))
    groups += _group_probabilities(results)
    keys = (key for _, columns in groups for key in columns)
    header = list(dict.fromkeys([*results.get("axes", ()), *keys]))

    def format_groups() -> Iterator[list[str]]:
        for name, columns in groups:
            arrays = np.broadcast_arrays(*(columns.get(key, np.nan) for key in header))
            yield from _format_rows(get_entry_names(name, arrays[0]), np.column_stack(arrays))

    return ["output", *header], format_groups()


def _group_probabilities(results: Results) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a row for each event that no output lists, for the yield, and for each specification."""
    tables = {
        text: {"probability": Estimate.from_results(results, "exceed", text)}
        for text in results.get("exceed", ())
    }
    if "yield" in results:
        entries = {"yield": results} | {f"specs/{name}": entry for name, entry in results["specs"].items()}
        tables |= {name: {"probability": Estimate.from_results(e, "yield")} for name, e in entries.items()}
    listed = {label for output in results["outputs"].values() for label in output.get("exceed", ())}
    for name, table in tables.items():
        columns, parts = dict(_flatten_estimates(serialize_estimates(table))), split_threshold_event(name)
        if entry := results.get("tolerances", {}).get(name):
            yield name, columns | dict(_flatten_estimates(entry))
        elif not parts or "".join([parts[0], *parts[3:]]) not in listed:
            yield name, columns


def _format_rows(labels: list[str], matrix: Any) -> Iterator[list[str]]:
    return map(list, zip(map(format_text_cell, labels), format_number_rows(matrix), strict=True))


def _tabulate_densities(outputs: Results) -> tuple[list[str], Iterator[list[str]]]:
    """Return a row per point mass and per node of a density. Each kind leaves the other's columns empty."""
    has_masses = any("point_masses" in output["pdf"] for output in outputs.values())
    keys = ["density", "probability"] if has_masses else ["density"]

    def format_part(name: str, part: Results) -> Iterator[list[str]]:
        x = part["x"]
        estimates = [
            Estimate.from_results(part, key) if key in part else np.full((3, *x.shape), np.nan)
            for key in keys
        ]
        tables = np.stack(np.atleast_2d(x, *np.concatenate(estimates)), axis=-1)
        for label, table in zip(get_entry_names(name, x[..., 0]), tables, strict=True):
            if len(table := table[np.isfinite(table[:, 0])] if has_masses else table):
                yield from _format_rows([label] * len(table), table)

    parts = (
        (n, p) for n, output in outputs.items() for p in (output["pdf"].get("point_masses"), output["pdf"])
    )
    header = ["output", "x", *(key + suffix for key in keys for suffix in ("", "_low", "_high"))]
    return header, (row for name, part in parts if part for row in format_part(name, part))


def _flatten_estimates(output: Results) -> Iterator[tuple[str, Any]]:
    """Yield named columns such as `mean`, `mean_low`, `sobol_first(R)` and `sobol_first(R)_low`."""
    for key in (key for key in output if f"{key}_interval" in output):
        for label in output[key] if isinstance(output[key], dict) else [None]:
            column = key if label is None else f"{key}({label})"
            value, low, high = Estimate.from_results(output, key, label)
            yield from ((column, value), (f"{column}_low", low), (f"{column}_high", high))
