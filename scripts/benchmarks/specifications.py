"""The yield of several specifications, and the effect of each tolerance, against sampling of the function."""

import argparse
from typing import Any

import numpy as np
from harness.command_line import print_header, print_row
from harness.in_process import fit_function
from harness.problems import define_normal

from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import parse_config
from alwpr_cli.inputs import InputDistribution

# A low-pass Sallen-Key filter with a gain of 2. The capacitors are sorted by value, and so are bounded.
INPUTS = {
    "R1": define_normal(10e3, 500),
    "R2": define_normal(10e3, 100),
    "C1": {"distribution": "uniform", "low": 9.8e-9, "high": 10.2e-9},
    "C2": {"distribution": "uniform", "low": 9e-9, "high": 11e-9},
    "gain": define_normal(2, 0.05),
}
# The lower and upper limit of the cutoff frequency, and of the quality factor.
LIMITS = np.array([[1420, 0.77], [1800, 1.45]])
SPECIFICATIONS = {
    name: f"{low} < y[{index}] < {high}"
    for index, (name, low, high) in enumerate(zip(("cutoff", "quality"), *LIMITS, strict=True))
}


def evaluate_filter(R1: Any, R2: Any, C1: Any, C2: Any, gain: Any) -> Any:
    """Return the cutoff frequency and the quality factor, along the last axis."""
    time_constant = np.sqrt(R1 * R2 * C1 * C2)
    damping = (R1 + R2) * C2 + (1 - gain) * R1 * C1
    return np.stack([1 / (2 * np.pi * time_constant), time_constant / damping], axis=-1)


def compute_margin(**inputs: Any) -> Any:
    """Return the smallest relative margin to any limit: the single output that a user could write instead."""
    values = evaluate_filter(**inputs)
    return (np.minimum(values - LIMITS[0], LIMITS[1] - values) / np.ptp(LIMITS, axis=0)).min(axis=-1)


def build_config(**sections: Any) -> Any:
    return parse_config({"inputs": INPUTS, "solver": {"python": "none:none"}, **sections})


def compute_reference_yields() -> dict[str, float]:
    """Return the yield as it is, under the key "", and with each input's spread halved."""
    inputs = InputDistribution(build_config())
    columns = dict(
        zip(INPUTS, inputs.to_user_units(inputs.sample(2**21, np.random.default_rng(0))).T, strict=True)
    )
    changes = {"": {}} | {name: {name: (values + values.mean()) / 2} for name, values in columns.items()}
    return {name: np.mean(compute_margin(**columns | change) > 0) for name, change in changes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--seeds", type=int, default=4)
    options, references = parser.parse_args(), compute_reference_yields()
    estimates: dict[str, list[Estimate]] = {}
    indices = []
    for seed in range(options.seeds):
        sampling = {"max_runs": options.runs, "initial": options.runs // 2, "batch": options.runs // 8}
        fitted = fit_function(
            build_config(sampling=sampling, specs=SPECIFICATIONS, seed=seed), evaluate_filter
        )
        results = compute_statistics(fitted, StatisticsRequest(sobol=not seed, tolerances=True))
        indices += [results["outputs"]["y"]["sobol_total"]] if not seed else []
        fitted = fit_function(build_config(sampling=sampling | {"exceed": "y<=0"}, seed=seed), compute_margin)
        margin = compute_statistics(fitted, StatisticsRequest(exceed=["y<=0"]))
        table = {name: Estimate.from_results(entry, "yield") for name, entry in results["specs"].items()}
        table["both"] = Estimate.from_results(results, "yield")
        table["smallest margin"] = Estimate.from_results(margin, "exceed", "y<=0").subtract_from(1)
        table |= {
            name: Estimate.from_results(results["tolerances"]["yield"], "change", name) for name in INPUTS
        }
        for name, estimate in table.items():
            estimates.setdefault(name, []).append(estimate)

    def summarize_estimates(name: str, reference: float | None) -> list[str]:
        value, low, high = np.transpose(estimates[name])
        covered = f"{np.sum((low <= reference) & (reference <= high))} of {len(value)}" if reference else ""
        cells = reference, np.median(value), np.median(high - low) / 2
        return [name, *(f"{cell:.3%}" if cell else "" for cell in cells), covered]

    columns = "Reference", "Median estimate", "Half-width", "Covered"
    print_header("Yield of", *columns)
    for name in (*SPECIFICATIONS, "both", "smallest margin"):
        print_row(summarize_estimates(name, None if name in SPECIFICATIONS else references[""]))
    print_header("Halved spread", *columns, "Total Sobol index: cutoff", "quality")
    for name in INPUTS:
        row = summarize_estimates(name, references[name] - references[""])
        print_row([*row, *(f"{index:.2f}" for index in indices[0][name])])


if __name__ == "__main__":
    main()
