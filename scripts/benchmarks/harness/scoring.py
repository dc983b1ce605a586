"""Scores of predictions on a test set, and the on-disk cache of test sets and scores."""

import hashlib
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import Z_95
from harness.problems import Problem

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uqrun" / "benchmark"
TEST_SEED = 987_654_321  # distinct from every training seed

Scores = dict[str, float]


def get_median_score(seed_scores: list[Scores], score_name: str) -> float:
    """Return the median over seeds, or NaN if the tool was not run or has no such score."""
    return float(np.median([seed.get(score_name, np.nan) for seed in seed_scores] or np.nan))


def _compute_digest(key: object) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]


def load_or_measure[T](
    directory: Path, key: list[object], measure: Callable[[], T], refresh: bool = False
) -> T:
    """Return the JSON value cached under `key`. Call `measure` if it is missing or on `refresh`."""
    path = directory / f"{key[0]}-{_compute_digest(key)}.json"
    if refresh or not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}")
        temporary_path.write_text(json.dumps(measure()))
        temporary_path.replace(path)
    return json.loads(path.read_text())


class TestSet:
    """A problem's exact outputs at points that are in no training set."""

    def __init__(self, problem: Problem, cache_directory: Path = CACHE_DIRECTORY) -> None:
        self.problem = problem
        self.points = problem.inputs.sample(problem.test_point_count, np.random.default_rng(TEST_SEED))
        # The digest invalidates the cache when the input distributions or the outputs change.
        sample_outputs = [f"{value:.6g}" for value in problem.evaluate_points(self.points[:8]).sum(axis=1)]
        self.directory = (
            cache_directory
            / f"{problem.name}-{_compute_digest([problem.distributions, len(self.points), sample_outputs])}"
        )
        self.directory.mkdir(parents=True, exist_ok=True)

    @cached_property
    def values(self) -> FloatArray:
        path = self.directory / "truth.npy"
        if not path.exists():
            temporary_path = path.with_stem(f"truth-{os.getpid()}")
            np.save(temporary_path, self.problem.evaluate_points(self.points))
            temporary_path.replace(path)
        return np.load(path)

    @cached_property
    def variance(self) -> FloatArray:
        return self.values.var(axis=0)

    def compute_fvu(self, mean: FloatArray, per_output: bool = False) -> float:
        """Return the fraction of variance unexplained by the (k, M) predictions at the first k points."""
        errors = np.mean((mean - self.values[: len(mean)]) ** 2, axis=0)
        return self._compute_ratio(errors, self.variance, per_output)

    def score_moments(self, sample: FloatArray) -> Scores:
        """Return the error of a sample's mean over the true std, and the relative error of its variance."""
        mean = (sample.mean(axis=0) - self.values.mean(axis=0)) ** 2
        variance = (sample.var(axis=0, ddof=1) - self.values.var(axis=0, ddof=1)) ** 2
        return {
            "mean": self._compute_ratio(mean, self.variance) ** 0.5,
            "variance": self._compute_ratio(variance, self.variance**2) ** 0.5,
        }

    def score_predictions(self, mean: FloatArray, std: FloatArray | None = None) -> Scores:
        """Return all scores of (n, M) predictions at `points`. Coverage excludes constant outputs."""
        scores = {"fvu": self.compute_fvu(mean), **self.score_moments(mean)}
        if std is not None:
            is_covered = np.abs(mean - self.values) <= Z_95 * std
            scores["coverage"] = float(is_covered[:, np.ptp(self.values, axis=0) > 0].mean())
        return scores

    def load_or_measure(
        self, key: list[object], measure: Callable[[], Scores], refresh: bool = False
    ) -> Scores:
        return load_or_measure(self.directory, key, measure, refresh)

    def _compute_ratio(
        self, numerator: FloatArray, denominator: FloatArray, per_output: bool = False
    ) -> float:
        if per_output or self.problem.mixed_units:
            return float(
                np.max(
                    self.problem.layout.sum_by_output(numerator)
                    / self.problem.layout.sum_by_output(denominator)
                )
            )
        return float(numerator.sum() / denominator.sum())
