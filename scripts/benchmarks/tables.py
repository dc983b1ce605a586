"""The default method on tables of published simulator runs: its error and the coverage of its 95% band."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from harness.command_line import print_header, print_row

from alwpr_cli import fit
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import Z_95

MAX_TEST_COUNT = 2000


def score_split(x: FloatArray, y: FloatArray, run_count: int, seed: int) -> tuple[float, float]:
    """Fit `run_count` random rows of (n, d) `x` and (n,) `y`. Return the FVU and coverage on the others."""
    train, test, _ = np.split(
        np.random.default_rng(seed).permutation(len(x)), [run_count, run_count + MAX_TEST_COUNT]
    )
    inputs = {
        f"x{index}": {"distribution": "uniform", "low": float(column.min()), "high": float(column.max())}
        for index, column in enumerate(x.T)
    }
    with tempfile.TemporaryDirectory() as directory:
        path, header = Path(directory) / "runs.csv", ",".join([*inputs, "y"])
        np.savetxt(path, np.column_stack([x, y])[train], delimiter=",", header=header, comments="")
        study = fit(
            {"inputs": inputs, "data": str(path), "outputs": ["y"]}, path.with_suffix(".h5"), quiet=True
        )
    prediction = study.predict(x[test])["y"]
    errors = prediction["mean"] - y[test]
    return np.mean(errors**2) / y[test].var(), np.mean(np.abs(errors) <= Z_95 * prediction["std"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, help=".npz files with x (runs, inputs) and y (runs, 1)"
    )
    parser.add_argument("--runs", type=int, default=150, help="training rows")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    print_header("Table", "Inputs", "Runs", "FVU", "Lowest coverage", "CPU seconds")
    for path in options.files:
        table, start_time = np.load(path), time.process_time()
        x, y = table["x"].astype(float), table["y"].astype(float).ravel()
        errors, coverages = np.transpose(
            [score_split(x, y, options.runs, seed) for seed in range(options.seeds)]
        )
        fvu, seconds = np.exp(np.log(errors).mean()), (time.process_time() - start_time) / options.seeds
        print_row(
            [path.stem, x.shape[1], options.runs, f"{fvu:.2e}", f"{coverages.min():.2f}", f"{seconds:.1f}"]
        )


if __name__ == "__main__":
    main()
