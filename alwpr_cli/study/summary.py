"""The status of a study, as JSON data and as text."""

import math
from collections import Counter
from typing import Any

import numpy as np

from alwpr_cli.outputs.outliers import END_TOLERANCE
from alwpr_cli.study.grids import get_ranges
from alwpr_cli.study.state import StudyState, Update

# Only the most frequent causes are listed, so that the status fits on one screen.
MAX_FAILURE_CAUSE_COUNT = 5
# Results are read to about two digits, so more runs would not change them at this relative error.
NEGLIGIBLE_ERROR = 0.02


def get_status(study: StudyState, is_running: bool = False) -> dict[str, Any]:
    """Return what `uqrun status --json` prints. `is_running` is whether a process holds the study's lock."""
    last_update = study.updates[-1] if study.updates and study.updates[-1].errors else None
    failed_runs = study.select_runs("failed")
    cause_counts = Counter(map(study.get_failure, failed_runs)).most_common(MAX_FAILURE_CAUSE_COUNT)
    first_runs = {study.get_failure(run): run.number for run in reversed(failed_runs)}
    is_complete = study.stop in ("tolerance", "converged", "exhausted", "max_runs", "data")
    return {
        "method": study.config.surrogate.method,
        "state": "running" if is_running else study.stop or "killed",
        "verdict": format_stop_reason(study, is_running),
        "accomplished": is_complete and not study.is_journal_missing and not _format_tolerance_warning(study),
        "journal_missing": study.is_journal_missing,
        "runs": study.count_by_status(),
        "calls": study.call_count,
        "max_runs": study.config.sampling.max_runs,
        "imported": sum(run.origin in ("data", "told") for run in study.runs),
        "tolerance": study.config.sampling.tolerance,
        "error": last_update and max(last_update.errors.values()),
        "error_by_output": last_update and last_update.errors,
        "error_bound": last_update and last_update.bound,
        "error_evidence": last_update and last_update.evidence,
        "diagnostics": last_update.diagnostics if last_update else {},
        "behaviours": last_update.behaviours if last_update else [],
        "axes": _describe_axes(study),
        "failures": [{"cause": cause, "runs": n, "first": first_runs[cause]} for cause, n in cause_counts],
    }


def _describe_axes(study: StudyState) -> dict[str, Any]:
    """Return the size and the range of each waveform's grid, and the range that the runs reach."""
    if not (study.config.axis_names and (layout := study.layout)):
        return {}
    runs = [run.result.values for run in study.select_runs("done") if run.result]
    return {
        axis: {
            "size": len(grid),
            "range": grid[[0, -1]].tolist(),
            "run_range": np.quantile([grid[[0, -1]], *get_ranges(runs, axis)], [0, 1]).tolist(),
        }
        for axis, grid in layout.grids.items()
    }


def _format_axis(name: str, axis: dict[str, Any]) -> str:
    (start, end), (lowest, highest) = axis["range"], axis["run_range"]
    line = f"Waveforms: {axis['size']} values of {name} from {start:g} to {end:g}"
    if max(start - lowest, highest - end) > END_TOLERANCE * (end - start):
        return f"{line}, which every run covers. Some runs reach further, within {lowest:g} to {highest:g}."
    return f"{line}."


def format_stop_reason(study: StudyState, is_running: bool = False) -> str:
    """Return why the fit stopped, and whether it reached `sampling.tolerance`."""
    sampling, warning = study.config.sampling, _format_tolerance_warning(study)
    resume_hint = "Run the same 'uqrun fit' again to resume."
    if study.is_journal_missing:
        return "The journal is missing, and so are the runs that finished after the last checkpoint."
    match "running" if is_running else study.stop:
        case "running":
            return "A fit is running."
        case "tolerance":
            return f"Reached the tolerance of {sampling.tolerance:g}."
        case "converged":
            return f"Met the stopping rule of {study.config.surrogate.method}.{warning}"
        case "exhausted":
            return "Ran every combination of the inputs."
        case "max_runs":
            advice = " Raise sampling.max_runs to go on." if _needs_more_runs(study) else ""
            return f"Used all {sampling.max_runs} runs of the budget.{warning}{advice}"
        case "data":
            return f"Fitted the given data.{warning}"
        case "waiting":
            return f"Waiting for 'uqrun ask' or 'uqrun tell'.{warning}"
        case "failing":
            return "Stopped since the solver kept failing."
        case "interrupted":
            return f"Stopped early. {resume_hint}"
    return f"The fit was killed or ended in an error. {resume_hint}"


def _needs_more_runs(study: StudyState) -> bool:
    """Return whether the goal's error is above `sampling.tolerance`, or without one, is not negligible."""
    last_update = study.updates[-1] if study.updates else Update([])
    if tolerance := study.config.sampling.tolerance:
        return last_update.goal_error > tolerance
    # The accuracy goal's error is an upper bound, which is infinite in a small study however exact it is.
    is_bound = last_update.errors and last_update.goal_error == last_update.bound
    return (max(last_update.errors.values()) if is_bound else last_update.goal_error) > NEGLIGIBLE_ERROR


def _format_tolerance_warning(study: StudyState) -> str:
    tolerance = study.config.sampling.tolerance
    last_update = study.updates[-1] if study.updates else Update([])
    if tolerance is None or study.stop == "exhausted" or last_update.goal_error <= tolerance:
        return ""
    return f" The tolerance of {tolerance:g} was NOT shown to be reached."


def format_status(status: dict[str, Any]) -> list[str]:
    """Return the result of `get_status` as lines of text."""
    run_counts = ", ".join(f"{count} {name}" for name, count in status["runs"].items())
    imported = f" ({status['imported']} from data)" if status["imported"] else ""
    lines = [status["verdict"], f"Runs: {run_counts}{imported}."]
    lines += [f"  {f['runs']} failed (first: run {f['first']}): {f['cause']}" for f in status["failures"]]
    lines += status["behaviours"]
    lines += [_format_axis(name, axis) for name, axis in status["axes"].items()]
    if (error := status["error"]) is not None:
        errors = status["error_by_output"]
        output = f" for {max(errors, key=errors.get)}, the worst output" if len(errors) > 1 else ""
        bound = f", and below {status['error_bound']:.2g}" if math.isfinite(status["error_bound"]) else ""
        lines.append(f"Error (RMS / std): about {error:.2g}{output}{bound}; {status['error_evidence']}.")
    diagnostics = "".join(f", {name} {value:.4g}" for name, value in status["diagnostics"].items())
    return [*lines, f"Surrogate: {status['method']}{diagnostics}."]
