"""Stochastic solvers."""

import numpy as np
import pytest
from scipy.stats import norm

from alwpr_cli import api
from alwpr_cli.study.store import read_study
from alwpr_cli.surrogates.noise import NoiseDistribution
from alwpr_cli.surrogates.replicates import ReplicateTest

MODEL = """
import numpy as np

def simulate(a, b, seed):
    noise = np.random.default_rng(seed).normal()
    return {"y": a + 0.5 * noise, "flow": max(a + b, 0), "ok": float(b + noise > 0), "exact": a - b}
"""
CONFIG = """
inputs:
  a: {distribution: normal, mean: 0, std: 1}
  b: {distribution: normal, mean: 0, std: 1}
solver: {python: "model.py:simulate"}
sampling: {max_runs: 60, batch: 12}
"""


def test_noise_that_depends_on_the_inputs(fit_inline):
    rng = np.random.default_rng(0)
    study = fit_inline(lambda a, b: a + 0.5 * np.exp(0.5 * b) * rng.normal(), 2, 200, batch=20)
    noise_variance, scores = 0.25 * np.exp(0.5), norm.ppf((np.arange(1000) + 0.5) / 1000)
    probability = norm.sf(2 / np.sqrt(1 + 0.25 * np.exp(scores))).mean()
    results = study.compute_statistics(moments=True, sobol=True, exceed=["y>2"])
    output = results["outputs"]["y"]
    assert output["std"] == pytest.approx(np.sqrt(1 + noise_variance), rel=0.1)
    for interval, expected in (
        (output["noise_share_interval"], noise_variance / (1 + noise_variance)),
        (output["sobol_first_interval"]["x1"], 1 / (1 + noise_variance)),
        (results["exceed_interval"]["y>2"], probability),
    ):
        assert expected / 2 < interval[0] <= expected <= interval[1] < 2 * expected
    stds = np.sqrt(study.model.predict(np.array([[0.0, -1], [0, 1]])).variance[:, 0])
    assert stds == pytest.approx(0.5 * np.exp([-0.5, 0.5]), rel=0.25)
    # The error is that of the mean response, far below the noise.
    assert study.status["error"] < 0.2 and "y is noisy" in study.status["behaviours"][0]


def test_rough_deterministic_solver_is_not_noisy(fit_inline):
    study = fit_inline(lambda a, b: a + 0.3 * np.sin(40 * a * b), 2, 70, batch=10)
    assert study.status["behaviours"] == []
    assert len(np.unique(study.model.data.points, axis=0)) == 70
    assert len(np.unique(study.model.data.points.round(2), axis=0)) >= 67


def test_noise_is_found_in_one_batch_without_replicates(fit_inline):
    rng = np.random.default_rng(1)
    study = fit_inline(lambda a, b: np.sin(a) + rng.normal(), 2, 400, initial=400)
    assert "No run was repeated" in study.status["behaviours"][1]
    expected = np.sqrt(1 + (1 - np.exp(-2)) / 2)
    assert study.compute_statistics(moments=True)["outputs"]["y"]["std"] == pytest.approx(expected, rel=0.1)


def test_replicate_disproves_noise_that_scatter_suggested(fit_inline):
    study = fit_inline(lambda a, b: a + 0.3 * np.sin(200 * b), 2, 90, initial=80, batch=5)
    assert "y is noisy" in study.store.study.updates[0].behaviours[0]
    assert study.status["behaviours"] == []


def test_failed_replicate_is_replaced(fit_inline):
    rng, inputs = np.random.default_rng(0), []

    def simulate(a):
        inputs.append(a)
        is_first_replicate = len(np.unique(np.round(inputs, 2))) < len(inputs) == 31
        return None if is_first_replicate else a + rng.normal()

    study = fit_inline(simulate, 1, 42, initial=30, batch=3)
    assert study.status["runs"]["failed"] == 1
    assert ReplicateTest.run(study.model.data, study.model.layout).is_noisy.all()


def test_skewed_noise_keeps_its_shape():
    rng = np.random.default_rng(0)
    noise = NoiseDistribution.fit(rng.normal(size=(2000, 2)), 3 * (rng.exponential(size=(2000, 1)) - 1))
    levels = np.array([0.01, 0.5, 0.99])
    assert noise.transform_scores(norm.ppf(levels)) == pytest.approx(-np.log1p(-levels) - 1, rel=0.15)
    assert np.sqrt(noise.predict_relative_variance(np.zeros((1, 2)))) * noise.column_stds == pytest.approx(
        3, rel=0.15
    )


def test_mixed_behaviours_are_reported_and_resume_exactly(cli):
    cli.write_file("model.py", MODEL)
    config = cli.write_file("config.yaml", CONFIG)
    api.fit(config, cli.directory / "whole.h5", quiet=True)
    api.fit(config, cli.directory / "config.h5", overrides=["sampling.max_runs=36"], quiet=True)
    text = cli.run_command("fit", "config.yaml").stdout + cli.run_command("status", "config.h5").stdout
    for sentence in ("y is noisy", "flow has a floor at 0", "ok is a yes/no output", "ok is noisy"):
        assert sentence in text
    assert "exact is" not in text and "flow is noisy" not in text
    whole, resumed = (read_study(cli.directory / name) for name in ("whole.h5", "config.h5"))
    assert np.array_equal(whole.get_input_rows(whole.runs), resumed.get_input_rows(resumed.runs))
    assert whole.updates == resumed.updates
