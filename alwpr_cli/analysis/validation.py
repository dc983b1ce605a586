"""The surrogate's error and coverage, measured on independent runs."""

from typing import Any

import numpy as np

from alwpr_cli.analysis.estimate import Estimate, serialize_estimates
from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.arithmetic import Z_95
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.study.state import Run

# Enough resamples for the bounds of a 95% interval to be stable in their first two digits.
RESAMPLE_COUNT = 2000


def compute_validation_metrics(fitted: FittedStudy, runs: list[Run]) -> dict[str, Any]:
    """Return each output's RMS error / std on `runs`, and the coverage of its 95% prediction intervals."""
    study, layout = fitted.study, fitted.model.layout
    done_runs = [run for run in runs if study.get_status(run) == "done"]
    counts = {"done": len(done_runs), "failed": sum(bool(study.get_failure(run)) for run in runs)}
    if len(done_runs) < 2:
        return {"runs": counts, "outputs": {}}
    observed = study.get_output_rows(done_runs)
    mean, variance = fitted.model.predict(fitted.get_points(done_runs))
    # A waveform may end before the grid does.
    is_observed = ~np.isnan(observed)
    is_varying = is_observed & (np.ptp(np.vstack([np.where(is_observed, observed, mean), mean]), axis=0) > 0)
    squared_errors = np.where(is_observed, np.square(observed - mean), 0)
    variances = is_observed.mean(axis=0) * np.ma.array(observed, mask=~is_observed).var(0, ddof=1).filled(0)
    is_covered = ((squared_errors <= Z_95**2 * variance) & is_varying).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        losses = layout.sum_by_output(squared_errors) / layout.sum_by_output(variances)
        coverages = layout.sum_by_output(is_covered) / layout.sum_by_output(is_varying.astype(float))
    rng = create_rng(study.config.seed, RandomStream.BOOTSTRAP)
    weights = rng.dirichlet(np.ones(len(done_runs)), RESAMPLE_COUNT)  # the Bayesian bootstrap (Rubin 1981)
    outputs = {}
    for name, loss, coverage in zip(layout.shapes, losses.T, coverages.T, strict=True):
        error = Estimate(*np.sqrt([loss.mean(), *np.quantile(weights @ loss, [0.025, 0.975])]))
        outputs[name] = {
            **serialize_estimates({"error": error}),
            "estimated_error": fitted.model.errors_by_output[name],
            **serialize_estimates({"coverage": _estimate_proportion(coverage.mean(), len(done_runs))}),
        }
    return {"runs": counts, "outputs": outputs}


def _estimate_proportion(proportion: FloatArray, run_count: int) -> Estimate:
    """Add the 95% score interval (Wilson 1927). A run counts once, whatever the length of its vector."""
    shrinkage = Z_95**2 / run_count
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    bounds = (proportion + shrinkage / 2 + np.array([-half_width, half_width])) / (1 + shrinkage)
    return Estimate(proportion, *bounds)
