"""Statistics of one output column of a benchmark problem, from large samples of its true function."""

import json
from functools import cache

import numpy as np

from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.sobol import sample_sobol
from harness.problems import BEHAVIOUR_PROBLEMS, PROBLEMS, Problem
from harness.scoring import TEST_SEED, TestSet

REPLICATE_COUNT = 4
QUANTILE_LEVEL = 0.95
# The event is that the output exceeds this quantile of a pilot sample.
EVENT_LEVEL = 0.99
# Sobol indices cost one sample per input, so they are computed up to this dimension.
MAX_SOBOL_DIMENSION = 10


@cache
def get_reference(name: str, point_count: int) -> dict:
    """Return the "column" of largest variance, an event "threshold", and each statistic by replicate."""
    problem = (PROBLEMS | BEHAVIOUR_PROBLEMS)[name]
    path = TestSet(problem).directory / f"statistics-{point_count}.json"
    if not path.exists():
        path.write_text(json.dumps(_compute_reference(problem, point_count), default=np.ndarray.tolist))
    return json.loads(path.read_text())


def _compute_reference(problem: Problem, point_count: int) -> dict:
    rng, inputs = np.random.default_rng(TEST_SEED), problem.inputs
    pilot = problem.evaluate_points(inputs.sample(2048, rng))
    column = int(pilot.var(axis=0).argmax())
    threshold = float(
        np.quantile(pilot[:, column], EVENT_LEVEL) if problem.threshold is None else problem.threshold
    )

    def evaluate_column(points: FloatArray) -> FloatArray:
        chunks = np.array_split(points, max(1, len(points) // 4096))
        return np.concatenate([problem.evaluate_points(chunk)[:, column] for chunk in chunks])

    reference: dict = {"mean": [], "std": [], "quantile": [], "probability": [], "sobol": []}
    for _ in range(REPLICATE_COUNT):
        values = evaluate_column(inputs.sample(point_count, rng))
        reference["mean"].append([values.mean()])
        reference["std"].append([values.std()])
        reference["quantile"].append([np.quantile(values, QUANTILE_LEVEL, method="hazen")])
        reference["probability"].append([np.mean(values > threshold)])
        # Total indices, by Jansen's (1999) estimator. It would count noise toward every input.
        if 1 < inputs.dimension <= MAX_SOBOL_DIMENSION and "noise" not in problem.kind:
            halves = np.hsplit(sample_sobol(point_count // 4, 2 * inputs.dimension, rng), 2)
            first, second = map(inputs.from_unit, halves)
            base = evaluate_column(first)
            changes = [
                evaluate_column(np.where(mask, second, first)) - base
                for mask in np.eye(inputs.dimension, dtype=bool)
            ]
            reference["sobol"].append(np.mean(np.square(changes), axis=1) / 2 / values.var())
    names = [name for output in problem.layout.shapes for name in problem.layout.get_column_names(output)]
    return {"column": names[column], "threshold": threshold, **reference}
