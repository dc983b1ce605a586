"""Stochastic solvers: uqrun against hetGPy and BoTorch, at equal runs."""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from harness.command_line import print_header, print_row
from harness.peers import sample_design
from harness.problems import Problem
from harness.scoring import Scores, TestSet
from intervals import CASES, Case, fit_case, get_case_reference
from scipy.special import ndtr

from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.core.arrays import FloatArray

# The true mean response is the mean of this many runs at each of this many points.
REPLICATE_COUNT = 4000
TEST_POINT_COUNT = 512

# Maps runs and test points to the mean response and the variance of the noise at the latter.
type NoisePeer = Callable[[FloatArray, FloatArray, FloatArray], tuple[FloatArray, FloatArray]]


def predict_hetgpy(
    points: FloatArray, values: FloatArray, queries: FloatArray
) -> tuple[FloatArray, FloatArray]:
    from hetgpy import hetGP

    model = hetGP()
    model.mleHetGP(points, values, covtype="Matern5_2", settings={"trace": -1})
    prediction = model.predict(queries)
    return prediction["mean"], prediction["nugs"]


def predict_botorch(
    points: FloatArray, values: FloatArray, queries: FloatArray
) -> tuple[FloatArray, FloatArray]:
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.models.transforms import Normalize
    from gpytorch.mlls import ExactMarginalLogLikelihood

    model = SingleTaskGP(
        torch.tensor(points), torch.tensor(values[:, None]), input_transform=Normalize(points.shape[1])
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        latent, noisy = (
            model.posterior(torch.tensor(queries[:, None]), observation_noise=flag) for flag in (False, True)
        )
        return latent.mean.numpy().ravel(), (noisy.variance - latent.variance).numpy().ravel()


PEERS: dict[str, NoisePeer] = {"hetgpy": predict_hetgpy, "botorch": predict_botorch}


def compute_mean_response(problem: Problem, points: FloatArray) -> FloatArray:
    return (
        problem.evaluate_points(np.repeat(points, REPLICATE_COUNT, axis=0))
        .reshape(len(points), -1)
        .mean(axis=1)
    )


def score_case(case: Case, seed_count: int, directory: Path) -> dict[str, list[Scores]]:
    """Return each tool's FVU of the mean response, and relative errors of the std and the probability."""
    problem, reference, test_set = case.definition, get_case_reference(case), TestSet(case.definition)
    points, threshold = test_set.points[:TEST_POINT_COUNT], reference["threshold"]
    expected = compute_mean_response(problem, points)

    def compute_scores(mean: FloatArray, std: float, probability: float) -> Scores:
        return {
            "fvu": float(np.mean((mean[: len(points)] - expected) ** 2) / expected.var()),
            "std": float(std / np.mean(reference["std"]) - 1),
            "probability": float(probability / np.mean(reference["probability"]) - 1),
        }

    def score_uqrun(seed: int) -> Scores:
        fitted, event = fit_case(case, "alwpr-gp", seed, directory), f"y>{threshold!r}"
        results = compute_statistics(fitted, StatisticsRequest(moments=True, exceed=[event]))["outputs"]["y"]
        return compute_scores(
            fitted.model.predict(points).mean[:, 0], results["std"], results["exceed"][event]
        )

    def score_peer(name: str, seed: int) -> Scores:
        run_points, values = sample_design(problem, case.run_count, seed)
        with warnings.catch_warnings(action="ignore"):
            mean, noise = PEERS[name](run_points, values[:, 0], test_set.points)
        return compute_scores(
            mean, np.sqrt(mean.var() + noise.mean()), ndtr((mean - threshold) / np.sqrt(noise)).mean()
        )

    scores = {"uqrun": [*map(score_uqrun, range(seed_count))]}
    for name in PEERS:
        scores[name] = [
            test_set.load_or_measure(
                [name, version(name), case.run_count, seed], partial(score_peer, name, seed)
            )
            for seed in range(seed_count)
        ]
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument(
        "--studies", type=Path, help="a directory that keeps the fitted studies between calls"
    )
    options = parser.parse_args()
    print_header(
        "Problem", "Tool", "Mean FVU of the mean response", "RMS error of std", "RMS error of probability"
    )
    with tempfile.TemporaryDirectory() as temporary:
        for case in (case for case in CASES if "noise" in case.definition.kind and not case.is_table):
            for tool, scores in score_case(case, options.seeds, options.studies or Path(temporary)).items():
                fvu, *errors = np.array([[*each.values()] for each in scores]).T
                print_row(
                    [case.label, tool, f"{fvu.mean():.4f}", *(f"{np.mean(e**2) ** 0.5:.1%}" for e in errors)]
                )


if __name__ == "__main__":
    main()
