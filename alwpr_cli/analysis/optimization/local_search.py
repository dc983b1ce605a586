"""The nearest optimum of a cheap function of the design, with continuous and catalogue values.

Shapes: k designs, a design axes, and 1 + c criteria: an objective to minimise, and constraints <= 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from alwpr_cli.analysis.optimization.design_space import DesignSpace
from alwpr_cli.core.arrays import BoolArray, FloatArray, IntArray
from alwpr_cli.numerics.neighbors import compute_squared_distances

# The finite difference in standard coordinates: far above a surrogate's rounding error.
DIFFERENCE_STEP = 1e-4
# SLSQP usually needs about ten iterations, and this many only with ten or more design inputs.
MAX_ITERATIONS = 40
# The cost of a violation, with all gradients of length 1. It exceeds any Lagrange multiplier that occurs.
VIOLATION_PENALTY = 100.0
# A criterion whose gradient is below this fraction of its scale is normalised as if it had that gradient.
MIN_RELATIVE_SLOPE = 0.01
# Designs per round of the derivative-free search, and catalogue neighbours per round.
TRIAL_COUNT = 32
# The derivative-free search, for criteria with steps, perturbs the design by each of these in turn.
PERTURBATION_RADII = (0.6, 0.2, 0.06, 0.02, 0.006)
# With continuous inputs too, this many catalogue neighbours are optimised, since each takes a run of SLSQP.
MAX_REOPTIMIZED_COUNT = 4


def rank_designs(criteria: FloatArray, scales: FloatArray) -> IntArray:
    """Return the indices of (k, 1 + c) `criteria`, best first: by largest violation, and then objective."""
    return np.lexsort([criteria[:, 0], np.max(criteria[:, 1:] / scales[1:], axis=1, initial=0)])


@dataclass(frozen=True)
class LocalSearch:
    space: DesignSpace
    evaluate_designs: Callable[[FloatArray], FloatArray]  # (k, a) to (k, 1 + c)
    scales: FloatArray  # (1 + c,): how much each criterion varies over the design space
    tolerance: float  # in standard coordinates
    rng: np.random.Generator

    def find_optimum(self, start: FloatArray) -> FloatArray:
        """Return the best design near `start`; if none is feasible, that with the smallest violation."""
        space = self.space
        design = self._optimize_axes(start, space.is_numeric)
        if not space.catalogues:
            return design
        neighbors = self._list_neighbors(design)
        if space.is_continuous.any():
            nearest = np.argsort(compute_squared_distances(design[None], neighbors)[0], kind="stable")
            designs = [
                self._optimize_axes(d, space.is_continuous, may_be_infeasible=True)
                for d in neighbors[nearest[:MAX_REOPTIMIZED_COUNT]]
            ]
            return self._select_best(np.array([start, *designs]))
        design = self._select_best(np.vstack([start, neighbors]))
        for _ in range(MAX_ITERATIONS):
            previous, design = design, self._select_best(np.vstack([design, self._list_neighbors(design)]))
            if np.array_equal(previous, design):
                break
        return design

    def _select_best(self, designs: FloatArray) -> FloatArray:
        return designs[rank_designs(self.evaluate_designs(designs), self.scales)[0]]

    def _list_neighbors(self, design: FloatArray) -> FloatArray:
        """Return distinct catalogue designs one entry from `design`: in one input, or in a random few."""
        identity, change_probability = np.eye(len(design)), min(2 / 3, 3 / len(self.space.catalogues))
        shape = 2 * TRIAL_COUNT, len(design)
        steps = self.rng.choice([-1.0, 1.0], shape) * (self.rng.random(shape) < change_probability)
        all_steps = np.vstack([np.zeros(len(design)), identity, -identity, steps])
        return np.unique(self.space.step_designs(design, all_steps), axis=0)

    def _optimize_axes(
        self, start: FloatArray, is_free: BoolArray, may_be_infeasible: bool = False
    ) -> FloatArray:
        """Run SLSQP, and a derivative-free search unless that ends in a solution."""
        if not is_free.any():
            return start
        design, has_converged = self._run_slsqp(start, np.flatnonzero(is_free), may_be_infeasible)
        for radius in () if has_converged else PERTURBATION_RADII:
            trials = design + radius * is_free * self.rng.uniform(-1, 1, (TRIAL_COUNT, len(design)))
            design = self._select_best(np.vstack([design, np.clip(trials, *self.space.bounds)]))
        return design

    def _run_slsqp(
        self, start: FloatArray, axes: IntArray, may_be_infeasible: bool
    ) -> tuple[FloatArray, bool]:
        """Return the best iterate, and whether it is a solution. A slack variable absorbs any violation."""
        (low, high), iterates = self.space.bounds[:, axes], list[tuple[FloatArray, FloatArray]]()

        @lru_cache(maxsize=1)
        def linearize_criteria(*coordinates: float) -> tuple[FloatArray, FloatArray]:
            designs = np.tile(start, (1 + len(axes), 1))
            designs[:, axes] = np.clip(coordinates, low, high)
            steps = np.where(designs[0, axes] + DIFFERENCE_STEP > high, -DIFFERENCE_STEP, DIFFERENCE_STEP)
            designs[1:, axes] += np.diag(steps)
            table = self.evaluate_designs(designs)
            iterates.append((designs[0], table[0]))
            return table[0], (table[1:] - table[0]).T / steps

        initial, gradients = linearize_criteria(*start[axes])
        slopes = np.maximum(np.linalg.norm(gradients, axis=1), MIN_RELATIVE_SLOPE * self.scales)
        slack_weights = np.append(VIOLATION_PENALTY, -np.ones(len(slopes) - 1))
        # SLSQP ends within its tolerance of a constraint, on either side.
        shifts = np.append(-initial[0] / slopes[0], np.full(len(slopes) - 1, 2 * self.tolerance))

        def compute_values(variables: FloatArray) -> FloatArray:
            return linearize_criteria(*variables[:-1])[0] / slopes + shifts + slack_weights * variables[-1]

        def compute_jacobian(variables: FloatArray) -> FloatArray:
            jacobian = np.column_stack(
                [linearize_criteria(*variables[:-1])[1] / slopes[:, None], slack_weights]
            )
            return np.ascontiguousarray(jacobian)  # SciPy 1.18 ignores the strides of a gradient.

        result = minimize(
            lambda variables: compute_values(variables)[0],
            np.append(start[axes], np.max(initial[1:] / slopes[1:], initial=0)),
            jac=lambda variables: compute_jacobian(variables)[0],
            method="SLSQP",
            bounds=[*zip(low, high, strict=True), (0, None)],
            constraints={
                "type": "ineq",
                "fun": lambda v: -compute_values(v)[1:],
                "jac": lambda v: -compute_jacobian(v)[1:],
            },
            options={"ftol": self.tolerance, "maxiter": MAX_ITERATIONS},
        )
        designs, criteria = map(np.array, zip(*iterates, strict=True))
        best = rank_designs(criteria, self.scales)[0]
        is_solution = result.success and gradients[0].any()
        if is_solution and result.x[-1] > self.tolerance:
            # A catalogue value can be infeasible. But a violation without a gradient may be a step.
            values, jacobian = linearize_criteria(*result.x[:-1])
            is_solution = may_be_infeasible and jacobian[1:][values[1:] > 0].any(axis=1).all()
        return designs[best], is_solution
