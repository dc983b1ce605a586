"""Design problems from the literature, and their true statistics from large samples."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.stats import norm, qmc

from alwpr_cli.config import parse_config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.inputs import InputDistribution
from harness.problems import Distributions, define_lognormal, define_normal

# The reference sample has this std in normal scores, which gives a probability of 1e-6 to about 1%.
REFERENCE_SCORE_STD = 2.0

type Outputs = dict[str, Any]


@dataclass(frozen=True)
class DesignProblem:
    """Minimise mean(f) + std_weight * std(f), subject to P(g > 0) < limit for each output g in `limits`.

    Without random inputs: minimise f, subject to g <= 0.
    """

    evaluate: Callable[..., Outputs]  # vectorised over the random inputs
    bounds: dict[str, tuple[float, float]]
    near_optimum: tuple[float, ...]  # a design in the basin of the global optimum
    run_count: int
    limits: dict[str, float] = field(default_factory=dict)
    random_inputs: Distributions = field(default_factory=dict)
    correlations: tuple[tuple[str, str, float], ...] = ()
    std_weight: float = 0.0

    def build_settings(self) -> dict[str, Any]:
        """Return the sections of a config that state the problem."""
        designs = {name: {"design": {"low": low, "high": high}} for name, (low, high) in self.bounds.items()}
        objective, constraints = "f", [f"{name} <= 0" for name in self.limits]
        if self.random_inputs:
            objective = "mean(f)" + f" + {self.std_weight} * std(f)" * bool(self.std_weight)
            constraints = [f"P({name} > 0) < {limit}" for name, limit in self.limits.items()]
        return {
            "inputs": designs | self.random_inputs,
            "correlations": self.correlations,
            "solver": {"python": "none:none"},
            "optimize": {"minimize": objective, "subject_to": constraints},
        }

    def compute_true_statistics(self, design: FloatArray) -> tuple[float, FloatArray]:
        """Return the objective, and each probability over its limit; without random inputs, each g."""
        outputs, weights = self._evaluate_sample(design, len(self._reference_sample[1]))
        if not self.random_inputs:
            return float(outputs["f"]), np.array([outputs[name] for name in self.limits])
        ratios = [weights @ (outputs[name] > 0) / limit for name, limit in self.limits.items()]
        return self._compute_objective(outputs["f"], weights), np.array(ratios)

    def find_true_optimum(self) -> float:
        """Return the best objective, by SLSQP on the true functions, with each probability as a quantile."""
        low, high = np.transpose([*self.bounds.values()])

        def evaluate_functions(unit_design: FloatArray) -> FloatArray:
            outputs, weights = self._evaluate_sample(low + unit_design * (high - low), 2**17)
            if not self.random_inputs:
                return np.array([outputs[name] for name in ["f", *self.limits]])
            quantiles = [
                _compute_upper_quantile(outputs[name], weights, p) for name, p in self.limits.items()
            ]
            return np.array([self._compute_objective(outputs["f"], weights), *quantiles])

        start = (np.array(self.near_optimum) - low) / (high - low)
        scale = max(1.0, abs(evaluate_functions(start)[0]))
        result = minimize(
            lambda design: evaluate_functions(design)[0] / scale,
            start,
            method="SLSQP",
            bounds=[(0, 1)] * len(start),
            constraints={"type": "ineq", "fun": lambda design: -evaluate_functions(design)[1:]},
            options={"ftol": 1e-6, "eps": 1e-4} if self.random_inputs else {"ftol": 1e-13},
        )
        return result.fun * scale

    @cached_property
    def _reference_sample(self) -> tuple[dict[str, FloatArray], FloatArray]:
        """An importance sample of the random inputs, by name, and its likelihood ratios."""
        if not self.random_inputs:
            return {}, np.ones(1)
        settings = {"inputs": self.random_inputs, "correlations": self.correlations, "outputs": ["f"]}
        inputs = InputDistribution(parse_config(settings))
        scores = REFERENCE_SCORE_STD * qmc.MultivariateNormalQMC(np.zeros(inputs.dimension), rng=0).random(
            2**20
        )
        log_ratios = norm.logpdf(scores) - norm.logpdf(scores, scale=REFERENCE_SCORE_STD)
        columns = inputs.to_user_units(inputs.from_scores(scores)).T
        return dict(zip(inputs.columns, columns, strict=True)), np.exp(log_ratios.sum(axis=1))

    def _evaluate_sample(self, design: FloatArray, count: int) -> tuple[Outputs, FloatArray]:
        columns, ratios = self._reference_sample
        arguments = dict(zip(self.bounds, design, strict=True)) | {k: v[:count] for k, v in columns.items()}
        return self.evaluate(**arguments), ratios[:count] / len(ratios[:count])

    def _compute_objective(self, values: Any, weights: FloatArray) -> float:
        values = np.broadcast_to(values, weights.shape)
        mean = np.average(values, weights=weights)
        return float(mean + self.std_weight * np.sqrt(np.average((values - mean) ** 2, weights=weights)))


def _compute_upper_quantile(values: FloatArray, weights: FloatArray, probability: float) -> float:
    """Average the quantiles at nearby levels, so that the result has a usable derivative."""
    order = np.argsort(-values)
    return np.interp(
        probability * np.linspace(0.9, 1.1, 201), np.cumsum(weights[order]), values[order]
    ).mean()


def evaluate_short_column(b: Any, h: Any, P: Any, M: Any, Y: Any) -> Outputs:
    """Kuschel and Rackwitz (1997): a rectangular section under an axial force and a bending moment."""
    return {"f": b * h, "g": 4 * M / (b * h**2 * Y) + (P / (b * h * Y)) ** 2 - 1}


def evaluate_buckling_column(b: Any, h: Any, k: Any, E: Any, L: Any) -> Outputs:
    """Dubourg (2011): Euler buckling about the weaker axis."""
    return {"f": b * h, "g": 1 - k * np.pi**2 * E * b * h * min(b, h) ** 2 / (12 * L**2) / 1.4622e6}


def evaluate_cantilever(w: Any, t: Any, R: Any, E: Any, X: Any, Y: Any) -> Outputs:
    """Wu, Shin, Sues and Cesare (2001): limits on the stress and on the tip displacement."""
    stress = 600 * (Y / t + X / w) / (w * t)
    displacement = 4e6 / (E * w * t) * np.hypot(Y / t**2, X / w**2)
    return {"f": w * t, "g1": stress / R - 1, "g2": displacement / 2.2535 - 1}


def evaluate_three_limit_states(d1: Any, d2: Any, e1: Any, e2: Any) -> Outputs:
    """Youn and Choi (2004), with scatter about both design values."""
    x1, x2 = d1 + e1, d2 + e2
    return {
        "f": d1 + d2,
        "g1": 1 - x1**2 * x2 / 20,
        "g2": 1 - (x1 + x2 - 5) ** 2 / 30 - (x1 - x2 - 12) ** 2 / 120,
        "g3": (x1**2 + 8 * x2 + 5) / 80 - 1,
    }


def evaluate_disconnected(d1: Any, d2: Any, e1: Any, e2: Any) -> Outputs:
    """Lee and Jung (2008): the feasible region has several components."""
    x1, x2 = d1 + e1, d2 + e2
    return {
        "f": (d1 - 3.7) ** 2 + (d2 - 4) ** 2,
        "g1": x1 * np.sin(4 * x1) + 1.1 * x2 * np.sin(2 * x2),
        "g2": 3 - x1 - x2,
    }


def evaluate_branin(x1: Any, x2: Any) -> Outputs:
    ridge = x2 - 5.1 * x1**2 / (4 * np.pi**2) + 5 * x1 / np.pi - 6
    return {"f": ridge**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x1) + 10}


def evaluate_robust_branin(d1: Any, d2: Any, e1: Any, e2: Any) -> Outputs:
    """Branin's function with scatter, which separates its three equal minima."""
    return evaluate_branin(d1 + e1, d2 + e2)


TRUSS_NODES = 360.0 * np.array([[2, 1], [2, 0], [1, 1], [1, 0], [0, 1], [0, 0]])  # The last two are fixed.
TRUSS_BARS = np.array([[4, 2], [2, 0], [5, 3], [3, 1], [2, 3], [0, 1], [4, 3], [5, 2], [2, 1], [3, 0]])


def evaluate_ten_bar_truss(P1: Any, P2: Any, E: Any, **areas: float) -> Outputs:
    """The ten-bar truss (Venkayya 1971), with random loads and modulus, and a limit on the tip deflection."""
    incidence = np.eye(6)[TRUSS_BARS[:, 1]] - np.eye(6)[TRUSS_BARS[:, 0]]
    vectors, sections = incidence @ TRUSS_NODES, np.array([*areas.values()])
    lengths = np.linalg.norm(vectors, axis=1)
    elongations = (incidence[:, :4, None] * (vectors / lengths[:, None])[:, None]).reshape(10, 8)
    compliance = np.linalg.inv(elongations.T * (sections / lengths) @ elongations)
    return {"f": 0.1 * sections @ lengths, "g": (compliance[3, 7] * P1 + compliance[3, 3] * P2) / E / 4 - 1}


def evaluate_gramacy(x1: Any, x2: Any) -> Outputs:
    """Gramacy et al. (2016): a linear objective with three local minima on a sinusoidal constraint."""
    sinusoid = 1.5 - x1 - 2 * x2 - np.sin(2 * np.pi * (x1**2 - 2 * x2)) / 2
    return {"f": x1 + x2, "g1": sinusoid, "g2": x1**2 + x2**2 - 1.5}


def evaluate_six_hump_camel(x1: Any, x2: Any) -> Outputs:
    return {"f": (4 - 2.1 * x1**2 + x1**4 / 3) * x1**2 + x1 * x2 + 4 * (x2**2 - 1) * x2**2}


def evaluate_pressure_vessel(shell: Any, head: Any, radius: Any, length: Any) -> Outputs:
    """Sandgren (1990), with continuous thicknesses."""
    material = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    return {
        "f": material + shell**2 * (3.1661 * length + 19.84 * radius),
        "g1": 0.0193 * radius - shell,
        "g2": 0.00954 * radius - head,
        "g3": 1 - np.pi * radius**2 * (length + 4 / 3 * radius) / 1296000,
    }


HARTMANN_3 = (
    [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
    [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
)
HARTMANN_6 = (
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ],
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ],
)


def evaluate_hartmann(**coordinates: float) -> Outputs:
    precisions, centers = np.array(HARTMANN_3 if len(coordinates) == 3 else HARTMANN_6)
    exponents = np.sum(precisions * (np.array([*coordinates.values()]) - centers / 1e4) ** 2, axis=1)
    return {"f": -np.array([1, 1.2, 3, 3.2]) @ np.exp(-exponents)}


def _define_scatter(std: float) -> Distributions:
    return {"e1": define_normal(0, std), "e2": define_normal(0, std)}


def _define_short_column(limit: float, near_optimum: tuple[float, float]) -> DesignProblem:
    return DesignProblem(
        evaluate_short_column,
        {"b": (5, 15), "h": (15, 25)},
        near_optimum,
        60,
        {"g": limit},
        {"P": define_normal(500, 100), "M": define_normal(2000, 400), "Y": define_lognormal(5, 0.5)},
        (("P", "M", 6 / np.pi * np.arcsin(0.25)),),  # The rank correlation for a linear one of 0.5.
    )


RANDOM_PROBLEMS = {
    "short_column": _define_short_column(0.00621, (8.7, 25)),
    "short_column_1e-6": _define_short_column(1e-6, (12, 25)),
    "buckling_column": DesignProblem(
        evaluate_buckling_column,
        {"b": (150, 350), "h": (150, 350)},
        (238, 238),
        60,
        {"g": 0.05},
        {"k": define_lognormal(0.6, 0.06), "E": define_lognormal(1e4, 500), "L": define_lognormal(3e3, 30)},
    ),
    "cantilever": DesignProblem(
        evaluate_cantilever,
        {"w": (1, 4), "t": (1, 4)},
        (2.45, 3.89),
        60,
        dict.fromkeys(["g1", "g2"], 0.00135),
        {
            "R": define_normal(4e4, 2e3),
            "E": define_normal(2.9e7, 1.45e6),
            "X": define_normal(500, 100),
            "Y": define_normal(1000, 100),
        },
    ),
    "three_limit_states": DesignProblem(
        evaluate_three_limit_states,
        {"d1": (0, 10), "d2": (0, 10)},
        (3.44, 3.29),
        60,
        dict.fromkeys(["g1", "g2", "g3"], 0.00135),
        _define_scatter(0.3),
    ),
    "disconnected": DesignProblem(
        evaluate_disconnected,
        {"d1": (0, 3.7), "d2": (0, 4)},
        (2.82, 3.28),
        80,
        dict.fromkeys(["g1", "g2"], 0.02275),
        _define_scatter(0.1),
    ),
    "robust_branin": DesignProblem(
        evaluate_robust_branin,
        {"d1": (-5, 10), "d2": (0, 15)},
        (3.14, 2.3),
        80,
        random_inputs=_define_scatter(0.5),
        std_weight=3,
    ),
    "ten_bar_truss": DesignProblem(
        evaluate_ten_bar_truss,
        {f"a{index}": (1, 25) for index in range(1, 11)},
        (18, 1, 14, 9, 1, 1, 5, 12, 12, 1),
        150,
        {"g": 0.00135},
        {"P1": define_normal(1e5, 5e3), "P2": define_normal(1e5, 5e3), "E": define_normal(1e7, 5e5)},
    ),
}
# `run_count` is uqrun's budget. BoTorch gets twice as many runs.
DETERMINISTIC_PROBLEMS = {
    "branin": DesignProblem(evaluate_branin, {"x1": (-5, 10), "x2": (0, 15)}, (3.14, 2.3), 25),
    "six_hump_camel": DesignProblem(evaluate_six_hump_camel, {"x1": (-3, 3), "x2": (-2, 2)}, (0.1, -0.7), 30),
    "gramacy": DesignProblem(
        evaluate_gramacy, {"x1": (0, 1), "x2": (0, 1)}, (0.2, 0.4), 25, dict.fromkeys(["g1", "g2"], 0)
    ),
    "hartmann_3": DesignProblem(
        evaluate_hartmann, {f"x{index}": (0, 1) for index in range(3)}, (0.11, 0.56, 0.85), 30
    ),
    "pressure_vessel": DesignProblem(
        evaluate_pressure_vessel,
        {"shell": (0.0625, 3), "head": (0.0625, 3), "radius": (10, 100), "length": (10, 200)},
        (0.78, 0.39, 40.4, 200),
        25,
        dict.fromkeys(["g1", "g2", "g3"], 0),
    ),
    "hartmann_6": DesignProblem(
        evaluate_hartmann,
        {f"x{index}": (0, 1) for index in range(6)},
        (0.2, 0.15, 0.48, 0.28, 0.31, 0.66),
        40,
    ),
}
