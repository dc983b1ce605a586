"""The coverage of the intervals that a finite sample of an input gives, over simulated samples.

The model, a load against a normal resistance, is exact, so the sample is the only source of error.
"""

import argparse
from typing import Any

import numpy as np
from scipy import optimize, stats

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.intervals import MAX_RANK, PAIRS_PER_RANK, estimate_interval
from alwpr_cli.config import parse_config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.surrogates.paths import PathValues

LOADS = {
    "gumbel": stats.gumbel_r(80, 10),
    "normal": stats.norm(85, 13),
    "lognormal": stats.lognorm(0.25, 0, 85),
}
RESISTANCE_STD = 10
FAILURE_PROBABILITY = 9e-5
SCORES = np.linspace(-7, 7, 701)
WEIGHTS = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()


def compute_statistics(loads: FloatArray, resistance: float) -> FloatArray:
    """Return the mean, the std and the root of the failure probability, for the `loads` at SCORES."""
    mean, probability = WEIGHTS @ loads, WEIGHTS @ stats.norm.cdf(loads, resistance, RESISTANCE_STD)
    return np.array([mean, np.sqrt(WEIGHTS @ (loads - mean) ** 2), np.sqrt(probability)])


def estimate_statistics(sample: FloatArray, distribution: str, resistance: float, seed: int) -> Estimate:
    source: dict[str, Any] = (
        {"file": "unused"} if distribution == "empirical" else {"fit": {"file": "unused"}}
    )
    config = parse_config(
        {"inputs": {"P": {"distribution": distribution, **source}}, "outputs": ["y"], "seed": seed}
    )
    inputs, pair_count = InputDistribution(config, {"P": sample}), MAX_RANK * PAIRS_PER_RANK - 1
    rows = inputs.to_user_units(inputs.from_scores(SCORES[:, None]))
    draws = [inputs.draw_alternative(index)(rows) for index in range(2 * pair_count)]
    paths = PathValues(rows, pair_count, lambda: zip(draws[::2], draws[1::2], strict=True))
    changes = estimate_interval(lambda path: compute_statistics(path[:, 0], resistance), paths)
    return changes.shift_by(compute_statistics(rows[:, 0], resistance))


def measure_coverage(load_name: str, distribution: str, measurement_count: int, repeat_count: int) -> str:
    loads = LOADS[load_name].isf(stats.norm.sf(SCORES))
    resistance = optimize.brentq(lambda r: compute_statistics(loads, r)[2] ** 2 - FAILURE_PROBABILITY, 0, 1e3)
    samples = LOADS[load_name].rvs((repeat_count, measurement_count), random_state=np.random.default_rng(0))
    estimates = [
        estimate_statistics(sample, distribution, resistance, seed) for seed, sample in enumerate(samples)
    ]
    (_, low, high), expected = np.swapaxes(estimates, 0, 1), compute_statistics(loads, resistance)
    coverages = " | ".join(
        f"{value:.0%}" for value in np.mean((low <= expected) & (expected <= high), axis=0)
    )
    return f"| {load_name} | `{distribution}` | {coverages} | {np.median(high[:, 2]) ** 2:.1e} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measurements", type=int, default=30)
    parser.add_argument("--repeats", type=int, default=60)
    parser.add_argument("--loads", nargs="+", choices=list(LOADS), default=list(LOADS))
    options = parser.parse_args()
    print(
        "| True load | `distribution` | Mean | Std | Probability | Its median upper end |\n"
        + "|---" * 6
        + "|"
    )
    for name in options.loads:
        for family in (name, "auto", "empirical"):
            print(measure_coverage(name, family, options.measurements, options.repeats), flush=True)
