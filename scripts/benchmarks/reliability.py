"""Small failure probabilities under `sampling.exceed`, compared with importance sampling of the function."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness.command_line import print_header, print_row
from harness.in_process import fit_function
from harness.problems import Distributions, define_lognormal, define_normal
from scipy.stats import chi2, norm, qmc

from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import parse_config
from alwpr_cli.inputs import InputDistribution


@dataclass(frozen=True)
class ReliabilityProblem:
    limit_state: Callable[..., Any]  # vectorised; a negative value is a failure
    distributions: Distributions
    exact_probability: float | None = None


def evaluate_four_branch(a: Any, b: Any) -> Any:
    """Evaluate a series system with four disjoint failure regions."""
    curved, straight = 4 + 0.1 * (a - b) ** 2 - abs(a + b) / np.sqrt(2), 8.5 / np.sqrt(2) - abs(a - b)
    return np.minimum(curved, straight)


def evaluate_wavy(a: Any, b: Any) -> Any:
    return 4.2 - b + 0.8 * np.sin(2 * a) - 0.05 * a**2


def evaluate_oscillator(m: Any, c1: Any, c2: Any, r: Any, f: Any, t: Any) -> Any:
    """Evaluate an undamped oscillator under a rectangular pulse."""
    omega = np.sqrt((c1 + c2) / m)
    return 3 * r - abs(2 * f / (m * omega**2) * np.sin(omega * t / 2))


def evaluate_shaft(strength: Any, diameter: Any, length: Any, force: Any, torque: Any) -> Any:
    """Evaluate a shaft in bending and torsion, with a Gumbel load."""
    return strength - 32 / (np.pi * diameter**3) * np.sqrt(force**2 * length**2 / 16 + torque**2)


def evaluate_bar(strength: Any, load: Any, diameter: Any) -> Any:
    """Evaluate a bar in tension, with a failure probability of about 1e-6."""
    return strength - load / (np.pi / 4 * diameter**2)


def evaluate_paraboloid(x0: Any, **others: Any) -> Any:
    """Evaluate RP63 of `otbenchmark`, in which all 100 inputs matter and the origin fails."""
    return 0.1 * sum(value**2 for value in others.values()) - 4.5 - x0


STANDARD_NORMAL_INPUTS = {"a": define_normal(0, 1), "b": define_normal(0, 1)}
PROBLEMS = {
    "four_branch": ReliabilityProblem(evaluate_four_branch, STANDARD_NORMAL_INPUTS),
    "wavy": ReliabilityProblem(evaluate_wavy, STANDARD_NORMAL_INPUTS),
    "oscillator": ReliabilityProblem(
        evaluate_oscillator,
        {
            "m": define_normal(1, 0.05),
            "c1": define_normal(1, 0.1),
            "c2": define_normal(0.1, 0.01),
            "r": define_normal(0.5, 0.05),
            "f": define_normal(0.68, 0.13),
            "t": define_normal(1, 0.2),
        },
    ),
    "shaft": ReliabilityProblem(
        evaluate_shaft,
        {
            "strength": {"distribution": "uniform", "low": 70, "high": 80},
            "diameter": define_normal(40.5, 0.1),
            "length": define_normal(400, 0.1),
            "force": {"distribution": "gumbel", "location": 1342.5, "scale": 272.9},
            "torque": define_normal(250_000, 35_000),
        },
    ),
    "bar": ReliabilityProblem(
        evaluate_bar,
        {
            "strength": define_lognormal(300, 30),
            "load": define_lognormal(45e3, 5e3),
            "diameter": define_normal(20, 0.3),
        },
    ),
    "paraboloid": ReliabilityProblem(
        evaluate_paraboloid,
        {f"x{index}": define_normal(0, 1) for index in range(100)},
        exact_probability=chi2(99).expect(lambda squared_radius: norm.cdf(4.5 - 0.1 * squared_radius)),
    ),
}


def build_config(problem: ReliabilityProblem, **sections: Any) -> Any:
    return parse_config({"inputs": problem.distributions, "solver": {"python": "none:none"}, **sections})


def compute_reference_probability(problem: ReliabilityProblem, point_count: int = 2**25) -> float:
    """Return the failure probability by importance sampling, from normal scores with a std of 2."""
    inputs = InputDistribution(build_config(problem))
    engine, total = qmc.MultivariateNormalQMC(np.zeros(inputs.dimension), rng=0), 0.0
    for _ in range(point_count // 2**16):
        scores = 2 * engine.random(2**16)
        failing = scores[problem.limit_state(*inputs.to_user_units(inputs.from_scores(scores)).T) < 0]
        total += np.sum(2**inputs.dimension * np.exp(-3 / 8 * np.vecdot(failing, failing)))
    return total / point_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS), help=", ".join(PROBLEMS))
    parser.add_argument("--runs", type=int, default=150)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--method", default="alwpr-gp")
    parser.add_argument("--tolerance", type=float)
    parser.add_argument("--everywhere", action="store_true", help="sample without the goal, for comparison")
    options = parser.parse_args()
    print_header("Problem", "Inputs", "Probability", "Runs", "Median error", "Worst", "Covered", "Half-width")
    for name in options.problems:
        problem, rows = PROBLEMS[name], []
        sampling = {
            "max_runs": options.runs,
            "tolerance": options.tolerance,
            "exceed": None if options.everywhere else "y<0",
        }
        for seed in range(options.seeds):
            config = build_config(problem, sampling=sampling, surrogate={"method": options.method}, seed=seed)
            fitted = fit_function(config, problem.limit_state)
            statistics = compute_statistics(fitted, StatisticsRequest(exceed=["y<0"]))["outputs"]["y"]
            rows.append(
                [statistics["exceed"]["y<0"], *statistics["exceed_interval"]["y<0"], len(fitted.model.data)]
            )
        reference = problem.exact_probability or compute_reference_probability(problem)
        estimate, low, high, run_counts = np.transpose(rows)
        errors, covered_count = (
            np.abs(estimate / reference - 1),
            np.sum((low <= reference) & (reference <= high)),
        )
        percentages = [
            f"{fraction:.1%}"
            for fraction in (np.median(errors), errors.max(), np.median(high - low) / 2 / reference)
        ]
        counts = f"{reference:.2e}", f"{np.median(run_counts):.0f}"
        print_row(
            [
                name,
                len(problem.distributions),
                *counts,
                *percentages[:2],
                f"{covered_count} of {options.seeds}",
                percentages[2],
            ]
        )


if __name__ == "__main__":
    main()
