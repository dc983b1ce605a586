"""The Python API. docs/python.md has an example."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from keyword import iskeyword
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import load_config, parse_config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.derivatives import parse_derivative
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.export.run_table import collect_values
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.study.lock import is_study_locked
from alwpr_cli.study.state import StudyState
from alwpr_cli.study.summary import format_status, get_status
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.workflows.ask_tell import ask_points, open_campaign, tell_results
from alwpr_cli.workflows.campaign import Campaign
from alwpr_cli.workflows.fit import fit_study
from alwpr_cli.workflows.importing import convert_points, read_results
from alwpr_cli.workflows.observer import LoggingObserver, attach_log_handler
from alwpr_cli.workflows.protected_files import require_unprotected
from alwpr_cli.workflows.reconcile import parse_conflict_policy
from alwpr_cli.workflows.training import load_study, require_model

type PathLike = str | os.PathLike[str]


class Study:
    """A study, as it was after the latest `fit`, `open_study`, `ask` or `tell` of this object."""

    def __init__(self, path: Path, state: StudyState, model: FittedModel | None) -> None:
        self.path, self._absolute_path, self._state, self._model = path, path.absolute(), state, model

    def __repr__(self) -> str:
        return "\n".join([f"Study({str(self.path)!r})", *format_status(self.status())])

    def status(self) -> dict[str, Any]:
        """Return what `uqrun status --json` prints."""
        return get_status(self._state, is_study_locked(self._absolute_path))

    def predict(self, points: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, dict[str, FloatArray]]:
        """Return each output's "mean" and "std", of shape (n,) or (n, size).

        `points` is a dict or a data frame with n values of each input, or an array (n, input columns).
        """
        fitted = require_model(self.path, self._state, self._model)
        return fitted.predict(convert_points(points, fitted.model.inputs))

    def statistics(self, **request: Any) -> dict[str, Any]:
        """Return what `uqrun stats --json` prints, with NumPy arrays.

        Flags: `moments`, `sobol`, `pdf`, `covariance`, `yield_`, `tolerances`, `optimum`.
        Lists: `quantiles`, `exceed`, `outputs`, `overrides`. `failed_as` is "unknown" or "event".
        """
        return compute_statistics(
            require_model(self.path, self._state, self._model), _create_request(request)
        )

    def report(
        self,
        output: PathLike = "report.html",
        *,
        title: str | None = None,
        entries: str | Sequence[str] = (),
        figures: PathLike | None = None,
        figure_format: Literal["png", "svg"] = "png",
        **request: Any,
    ) -> Path:
        """Write the page of `uqrun report`, and return its path. See `statistics` for `request`."""
        from alwpr_cli.report.page import PageOptions, write_report  # Matplotlib is slow to import.

        path, directory = Path(output), Path(figures) if figures else None
        if path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"report: output is '{path}'. End its name in .html.")
        if figure_format not in ("png", "svg"):
            raise UsageError(f"report: figure_format must be 'png' or 'svg', not {figure_format!r}.")
        require_unprotected(
            [path, *(directory.glob(f"*.{figure_format}") if directory else ())], self._absolute_path
        )
        options = PageOptions(
            title, [entries] if isinstance(entries, str) else entries, directory, figure_format
        )
        fitted = require_model(self.path, self._state, self._model)
        write_report(fitted, self._absolute_path, path, _create_request(request), options)
        return path

    def runs(self) -> dict[str, FloatArray]:
        """Return each input, output and derived quantity of the successful runs: (runs,) or (runs, size).

        A waveform and its axis have the solver's own steps, padded with NaN to the longest run.
        """
        state, runs = self._state, self._state.select_runs("done")
        values = {
            name: array for name, array in collect_values(state, runs).items() if not parse_derivative(name)
        }
        return self._split_input_rows(state.get_input_rows(runs)) | values

    def ask(self, runs: int | None = None) -> dict[str, FloatArray]:
        """Record the next `runs` points as pending, by default one batch.

        Return the values of each input, of shape (runs,) or (runs, count).
        """
        if runs is not None and runs < 1:
            raise UsageError(f"ask: runs must be at least 1, not {runs}.")
        with self._open_campaign() as campaign:
            return self._split_input_rows(ask_points(campaign, runs))

    def tell(
        self, results: Mapping[str, ArrayLike] | PathLike, outputs: Mapping[str, ArrayLike] | None = None
    ) -> None:
        """Record results and update the surrogate, as `uqrun tell` does. NaN marks a failed run.

        `results` is a table file, or a dict or data frame with n values of each input and output. The
        outputs may instead be in `outputs`, as in `study.tell(points, {"y": y})`.
        """
        source = Path(results) if isinstance(results, str | os.PathLike) else {**results, **(outputs or {})}
        with self._open_campaign() as campaign:
            name = str(source) if isinstance(source, Path) else "results"
            tell_results(campaign, read_results(source, campaign.config, campaign.inputs), name)

    @contextmanager
    def _open_campaign(self) -> Iterator[Campaign]:
        with attach_log_handler(), open_campaign(self._absolute_path) as campaign:
            yield campaign
        self._state, self._model = campaign.study, campaign.model

    def _split_input_rows(self, rows: FloatArray) -> dict[str, FloatArray]:
        return InputDistribution(self._state.config, self._state.samples).split_rows(rows)


def _create_request(options: Mapping[str, Any]) -> StatisticsRequest:
    """Accept `yield` for `yield_`, and a single value where the request has a list."""
    list_keys = {field.name for field in fields(StatisticsRequest) if field.default == ()}
    values: dict[str, Any] = {
        key + "_" * iskeyword(key): [value] if key in list_keys and isinstance(value, str | float) else value
        for key, value in options.items()
    }
    return StatisticsRequest(**values)


def fit(
    config: PathLike | Mapping[str, Any],
    study: PathLike | None = None,
    *,
    overrides: Sequence[str] = (),
    keep_runs: bool = False,
    fresh: bool = False,
    retry_failed: bool = False,
    quiet: bool = False,
) -> Study:
    """Do what `uqrun fit` does, for a config file or a dict of the same keys. A dict needs the path `study`.

    Without `solver` and `data`, it returns a study that waits for `Study.ask` and `Study.tell`.
    """
    if isinstance(config, Mapping):
        if study is None:
            raise UsageError("name the study's file, as in fit(config, 'study.h5').")
        parsed, path = parse_config(dict(config), overrides), Path(study)
    else:
        parsed, path = load_config(Path(config), overrides), Path(study or f"{Path(config).stem}.h5")
    policy = parse_conflict_policy(keep_runs, fresh)
    with attach_log_handler(logging.NullHandler() if quiet else None):
        campaign = fit_study(parsed, path, JobContext(), LoggingObserver(), policy, retry_failed)
    return Study(path, campaign.study, campaign.model)


def open_study(path: PathLike) -> Study:
    """Read a study. This runs no code from it, and needs neither its config nor its solver."""
    return Study(Path(path), *load_study(Path(path)))
