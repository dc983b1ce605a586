"""Calibration problems with closed-form solvers and synthetic measurements."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr

from alwpr_cli.core.arrays import FloatArray


@dataclass(frozen=True)
class InverseProblem:
    """Shapes: n parameter vectors of d entries, e experiments, m measured values per experiment."""

    solver: Callable[..., FloatArray]  # (m,) values of scalar arguments, or (n, m) values of (n, 1) arguments
    priors: Mapping[str, tuple[str, float, float]]  # ("uniform", low, high) or ("normal", mean, std)
    true_scores: tuple[float, ...]  # the normal scores of the parameters that generate the measurements
    noise: float
    conditions: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # (e,) values of known inputs

    @property
    def experiments(self) -> list[dict[str, float]]:
        rows = zip(*self.conditions.values(), strict=True)
        return [dict(zip(self.conditions, row, strict=True)) for row in rows] or [{}]

    def get_inputs_section(self) -> dict[str, Any]:
        keys = {"uniform": ("distribution", "low", "high"), "normal": ("distribution", "mean", "std")}
        ranges = {name: ("uniform", min(values), max(values)) for name, values in self.conditions.items()}
        return {
            name: dict(zip(keys[prior[0]], prior, strict=True))
            for name, prior in {**self.priors, **ranges}.items()
        }

    def transform_scores(self, scores: FloatArray) -> FloatArray:
        """Map (n, d) normal scores to parameters."""
        columns = [
            first + (second - first) * ndtr(column) if kind == "uniform" else first + second * column
            for (kind, first, second), column in zip(self.priors.values(), scores.T, strict=True)
        ]
        return np.column_stack(columns)

    def solve_experiments(self, scores: FloatArray) -> FloatArray:
        """Return the (n, e, m) outputs at (n, d) normal scores."""
        parameters = dict(zip(self.priors, self.transform_scores(scores).T[:, :, None], strict=True))
        return np.stack([self.solver(**parameters, **known) for known in self.experiments], axis=1)

    def simulate_measurements(self, scores: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return (e, m) noisy outputs at the (d,) normal scores."""
        return rng.normal(self.solve_experiments(scores[None])[0], self.noise)

    def compute_log_posterior(self, scores: FloatArray, measurements: FloatArray) -> FloatArray:
        """Return the (n,) unnormalized log posterior of (n, d) normal scores, on the true solver."""
        residuals = (self.solve_experiments(scores) - measurements) / self.noise
        return -0.5 * (np.sum(residuals**2, axis=(1, 2)) + np.sum(scores**2, axis=1))


def compute_oxygen_demand(capacity: Any, rate: Any) -> FloatArray:
    """Early times determine the product of the parameters much better than either."""
    return capacity * (1 - np.exp(-rate * np.linspace(0.2, 1, 5)))


def compute_source_signals(x: Any, y: Any, strength: Any) -> FloatArray:
    """The sensors lie nearly on a line, so the mirror image of the source fits too."""
    sensor_x, sensor_y = np.linspace(-1.5, 1.5, 5), np.array([0, 0.01, 0, -0.01, 0])
    return strength / np.sqrt(0.5 + (x - sensor_x) ** 2 + (y - sensor_y) ** 2)


def compute_damped_oscillation(amplitude: Any, frequency: Any, damping: Any, phase: Any) -> FloatArray:
    times = np.linspace(0, 6, 30)
    return amplitude * np.exp(-damping * times) * np.cos(frequency * times + phase)


def compute_spectral_line(height: Any, center: Any, width: Any, baseline: Any) -> FloatArray:
    return baseline + height / (1 + ((np.linspace(-3, 3, 25) - center) / width) ** 2)


def compute_flow_stress(strength: Any, modulus: Any, power: Any, softening: Any, heat: Any) -> FloatArray:
    """The Johnson-Cook law, at the homologous temperature `heat`."""
    return (strength + modulus * np.linspace(0.01, 0.3, 8) ** power) * (1 - heat**softening)


def compute_magnification(gain: Any, resonance: Any, damping: Any, floor: Any, frequency: Any) -> FloatArray:
    """A run gives one point of the frequency response."""
    ratio = frequency / resonance
    return np.atleast_1d(floor + gain / np.hypot(1 - ratio**2, 2 * damping * ratio))


def compute_concentration(**logarithms: Any) -> FloatArray:
    """Absorption of a dose, and its elimination in a fast and a slow phase."""
    fast, slow, absorption, fast_rate, slow_rate, lag = (np.exp(value) for value in logarithms.values())
    times = np.geomspace(0.4, 24, 16) - lag
    decay = fast * np.exp(-fast_rate * times) + slow * np.exp(-slow_rate * times)
    return decay - (fast + slow) * np.exp(-absorption * times)


def compute_rod_temperature(**amplitudes: Any) -> FloatArray:
    """A heated rod with both ends at 0, whose log conductivity is a cosine series."""
    x = (np.arange(64) + 0.5) / 64
    series = sum(a / k * np.cos(np.pi * k * x) for k, a in enumerate(amplitudes.values(), 1))
    resistance = np.exp(-series)
    peak = np.sum(x * resistance, axis=-1, keepdims=True) / np.sum(resistance, axis=-1, keepdims=True)
    return np.cumsum((peak - x) * resistance, axis=-1)[..., 3:-1:4] / 8


DRUG_MEDIANS = {"fast": 6, "slow": 2, "absorption": 3, "fast_rate": 0.6, "slow_rate": 0.08, "lag": 0.1}

INVERSE_PROBLEMS = {
    "curved ridge": InverseProblem(
        compute_oxygen_demand,
        {"capacity": ("uniform", 0.5, 5), "rate": ("uniform", 0.05, 1.5)},
        (0, -0.8),
        0.02,
    ),
    "two modes": InverseProblem(
        compute_source_signals,
        {"x": ("uniform", -1, 1), "y": ("uniform", -1.5, 1.5), "strength": ("uniform", 0.5, 2)},
        (0.4, 0.9, 0.2),
        0.015,
    ),
    "oscillator": InverseProblem(
        compute_damped_oscillation,
        {
            "amplitude": ("uniform", 0.5, 2),
            "frequency": ("uniform", 1, 3),
            "damping": ("uniform", 0.05, 0.6),
            "phase": ("uniform", -1, 1),
        },
        (0.3, 0.6, -0.5, 0.4),
        0.05,
    ),
    "narrow": InverseProblem(
        compute_spectral_line,
        {
            "height": ("uniform", 0.5, 3),
            "center": ("uniform", -1.5, 1.5),
            "width": ("uniform", 0.3, 2),
            "baseline": ("uniform", -0.5, 0.5),
        },
        (0.5, -0.4, -0.3, 0.7),
        0.008,
    ),
    "three conditions": InverseProblem(
        compute_flow_stress,
        {
            "strength": ("uniform", 200, 500),
            "modulus": ("uniform", 200, 800),
            "power": ("uniform", 0.2, 0.7),
            "softening": ("uniform", 0.6, 1.5),
        },
        (-0.3, 0.5, 0.2, -0.4),
        4,
        {"heat": (0.05, 0.3, 0.6)},
    ),
    "eight conditions": InverseProblem(
        compute_magnification,
        {
            "gain": ("uniform", 0.5, 2),
            "resonance": ("uniform", 0.7, 1.5),
            "damping": ("uniform", 0.15, 0.5),
            "floor": ("uniform", 0, 0.5),
        },
        (0.4, -0.2, -0.3, 0.1),
        0.03,
        {"frequency": (0.2, 0.5, 0.8, 0.95, 1.1, 1.3, 1.6, 2.0)},
    ),
    "drug": InverseProblem(
        compute_concentration,
        {f"log_{name}": ("normal", float(np.log(median)), 0.35) for name, median in DRUG_MEDIANS.items()},
        (0.6, -0.8, 0.3, 1.0, -0.5, 0.2),
        0.05,
    ),
    "rod": InverseProblem(
        compute_rod_temperature,
        {f"a{k}": ("normal", 0, 0.5) for k in range(1, 11)},
        (0.8, -1.1, 0.4, 1.3, -0.6, 0.2, -0.9, 0.5, 1.0, -0.3),
        0.01,
    ),
}
