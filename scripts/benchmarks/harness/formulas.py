"""Test functions of the kinds that uqtestfuns lacks, with the signature of a Python solver."""

import numpy as np

from alwpr_cli.core.arrays import FloatArray


def _sample_unit_vector(size: int, seed: int) -> FloatArray:
    vector = np.random.default_rng(seed).normal(size=size)
    return vector / np.linalg.norm(vector)


RIDGE_DIRECTION = _sample_unit_vector(10, seed=1)
PLANE_DIRECTIONS = _sample_unit_vector(20, seed=2), _sample_unit_vector(20, seed=3)
TIMES = np.linspace(0.1, 10, 100)


def evaluate_resonance(x: float) -> float:
    """Evaluate a narrow peak on a smooth trend."""
    return 1 / np.hypot(1 - x**2, 0.15 * x) + np.sin(x)


def evaluate_curved_jump(x: FloatArray) -> float:
    """Evaluate two smooth branches with a discontinuity on a circle."""
    is_inside = np.hypot(x[0] - 0.3, x[1] + 0.2) < 0.75
    return np.sin(2 * x[0]) + 0.5 * x[1] ** 2 + is_inside * (1.5 + 0.5 * x[1])


def evaluate_oblique_jump(x: FloatArray) -> float:
    """Evaluate two smooth branches with a discontinuity on a plane."""
    is_above = x @ (0.7, -0.5, 0.4) > 0.15
    return 2 + np.cos(x[0] + x[2]) if is_above else 0.5 * np.exp(0.6 * x[1]) + x[0] * x[2]


def evaluate_ridge(x: FloatArray) -> float:
    projection = float(x @ RIDGE_DIRECTION)
    return np.sin(3 * projection) + 0.5 * projection**2


def evaluate_double_ridge(x: FloatArray) -> float:
    first, second = (float(x @ direction) for direction in PLANE_DIRECTIONS)
    return np.tanh(first) + 0.3 * second**2 + 0.2 * first * second


def evaluate_decaying(x: FloatArray) -> float:
    """Evaluate a product of all inputs, with algebraically decaying weights."""
    weights = np.arange(1, len(x) + 1) ** -1.5
    return np.prod(1 + weights * (0.6 * x + 0.3 * x**2))


def evaluate_few_active(x: FloatArray) -> float:
    """Evaluate a function of five active inputs, plus a weak linear trend in all inputs."""
    return np.exp(0.8 * x[6]) + np.sin(2 * x[23]) + x[41] * x[6] + 0.7 * x[68] ** 2 + x[90] + 0.003 * x.sum()


def evaluate_spring(frequency: float, damping: float, velocity: float) -> FloatArray:
    """Evaluate the free response of a damped oscillator with an initial displacement of 1."""
    decay, damped_frequency = damping * frequency, frequency * np.sqrt(1 - damping**2)
    phase = damped_frequency * TIMES
    return np.exp(-decay * TIMES) * (np.cos(phase) + (velocity + decay) / damped_frequency * np.sin(phase))


def evaluate_growth(rate: float, capacity: float, initial_value: float, shape: float) -> FloatArray:
    """Evaluate Richards' growth curve."""
    return capacity / (1 + ((capacity / initial_value) ** shape - 1) * np.exp(-rate * shape * TIMES)) ** (
        1 / shape
    )


def evaluate_beam(
    modulus: float, lateral_load: float, vertical_load: float, width: float, height: float
) -> dict[str, float]:
    """Evaluate a steel cantilever under two tip loads. The outputs are about 1e8 Pa and 1e-4 m."""
    length, area = 0.25, width * height
    return {
        "stress": 6 * length / area * (vertical_load / height + lateral_load / width),
        "deflection": 4
        * length**3
        / (modulus * area)
        * np.hypot(vertical_load / height**2, lateral_load / width**2),
    }


def evaluate_circuit(
    resistance: float, inductance: float, capacitance: float, voltage: float
) -> dict[str, float]:
    """Evaluate a series RLC circuit near resonance. The outputs are about 1e6 Hz and 1e-8 J."""
    drive_frequency = 1e7
    current = voltage / np.hypot(
        resistance, drive_frequency * inductance - 1 / (drive_frequency * capacitance)
    )
    return {
        "resonance": 1 / (2 * np.pi * np.sqrt(inductance * capacitance)),
        "energy": inductance * current**2 / 2,
    }
