"""The CPU time to expand a random field on points in the unit cube, and the variance that it keeps there."""

import argparse
import time

import numpy as np

from alwpr_cli.numerics.karhunen_loeve import KarhunenLoeve
from alwpr_cli.numerics.threads import limit_blas_threads

LENGTH = 0.4
VARIANCE_FRACTION = 0.99
# The number of points, the number of dimensions and the covariance.
CASES = [
    (10_000, 2, "matern32"),
    (100_000, 2, "matern32"),
    (100_000, 1, "exponential"),
    (100_000, 3, "gaussian"),
    (100_000, 3, "matern32"),
]

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| Points | Dimensions | `covariance` | Terms | Variance kept | CPU seconds |\n" + "|---" * 6 + "|")
    for point_count, dimension, covariance in CASES:
        points, start = np.random.default_rng(0).random((point_count, dimension)), time.process_time()
        with limit_blas_threads():
            expansion = KarhunenLoeve(points / LENGTH, covariance, VARIANCE_FRACTION)
            modes = expansion.compute_modes(
                int(np.searchsorted(expansion.kept_variances, VARIANCE_FRACTION)) + 1
            )
        seconds, kept_variance = time.process_time() - start, np.vdot(modes, modes) / point_count
        results = f"{modes.shape[1]} | {kept_variance:.2%} | {seconds:.1f}"
        print(f"| {point_count:,} | {dimension} | `{covariance}` | {results} |", flush=True)
