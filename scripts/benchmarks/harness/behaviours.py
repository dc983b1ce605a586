"""Solvers that are not one smooth, exact function. Each maps (n, d) input rows to (n,) outputs."""

import zlib

import numpy as np

from alwpr_cli.core.arrays import BoolArray, FloatArray

CUSTOMER_COUNT = 100
EPIDEMIC_POPULATION = 500
EPIDEMIC_DAY_COUNT = 40


def create_row_rng(rows: FloatArray) -> np.random.Generator:
    """Return the noise of a stochastic solver, which differs between any two calls with different `rows`."""
    return np.random.default_rng(zlib.crc32(rows.tobytes()))


def compute_overload(rows: FloatArray) -> FloatArray:
    return np.exp(0.3 * rows[:, 0]) * (1 + 0.1 * rows[:, 1] ** 2) + 0.2 * np.sin(rows[:, 2]) - 1.7


def evaluate_floor(rows: FloatArray) -> FloatArray:
    return np.maximum(compute_overload(rows), 0)


def evaluate_rare_floor(rows: FloatArray) -> FloatArray:
    return np.maximum(compute_overload(rows) - 0.7, 0)


def evaluate_weir(rows: FloatArray) -> FloatArray:
    """The flow leaves its floor tangentially."""
    return (2 + 0.2 * rows[:, 2]) * np.maximum(
        rows[:, 0] + 0.4 * rows[:, 1] + 0.1 * rows[:, 1] ** 2 - 1.2, 0
    ) ** 1.5


def evaluate_amplifier(rows: FloatArray) -> FloatArray:
    """The output is clipped at both rails."""
    return np.clip((2 + 0.2 * rows[:, 0]) * (rows[:, 1] + 0.3 * np.tanh(rows[:, 2])) + 2, 0, 5)


def evaluate_fracture(rows: FloatArray) -> FloatArray:
    return (rows[:, 0] + 0.25 * rows[:, 1] ** 2 + 0.3 * rows[:, 2] > 1).astype(float)


def evaluate_clearance(rows: FloatArray) -> FloatArray:
    return (np.hypot(rows[:, 0] + 0.5 * rows[:, 2], rows[:, 1] - 0.3 * rows[:, 3]) > 1.6).astype(float)


def compute_smooth_response(rows: FloatArray) -> FloatArray:
    return np.sin(rows[:, 0]) + 0.3 * rows[:, 1] + 0.1 * rows[:, 1] * rows[:, 2]


def evaluate_even_noise(rows: FloatArray) -> FloatArray:
    return compute_smooth_response(rows) + 0.6 * create_row_rng(rows).standard_normal(len(rows))


def evaluate_uneven_noise(rows: FloatArray) -> FloatArray:
    stds = 0.05 + 0.8 / (1 + np.exp(-2 * rows[:, 1]))
    return compute_smooth_response(rows) + stds * create_row_rng(rows).standard_normal(len(rows))


def simulate_queue(rows: FloatArray) -> FloatArray:
    """Return the mean wait at one server, by Lindley's recursion.

    The inputs are the arrival rate, the mean service time, and the shape of its Gamma distribution.
    """
    (rate, service_time, shape), rng = rows.T, create_row_rng(rows)
    wait, total = np.zeros((2, len(rows)))
    for _ in range(CUSTOMER_COUNT):
        wait = np.maximum(wait + rng.gamma(shape, service_time / shape) - rng.exponential(1 / rate), 0)
        total += wait
    return total / CUSTOMER_COUNT


def simulate_epidemic(rows: FloatArray) -> FloatArray:
    """Return the peak number of infected people in a chain-binomial model, for two daily rates."""
    (contact_rate, recovery_rate), rng = rows.T, create_row_rng(rows)
    peak = infected = np.full(len(rows), 10)
    susceptible = EPIDEMIC_POPULATION - infected
    for _ in range(EPIDEMIC_DAY_COUNT):
        cases = rng.binomial(susceptible, -np.expm1(-contact_rate * infected / EPIDEMIC_POPULATION))
        infected = infected + cases - rng.binomial(infected, -np.expm1(-recovery_rate))
        susceptible, peak = susceptible - cases, np.maximum(peak, infected)
    return 1.0 * peak


def evaluate_hidden_regime(rows: FloatArray) -> FloatArray:
    """The response rises where `is_unstable`, which no successful run shows."""
    return compute_smooth_response(rows) + 1.5 * is_unstable(rows)


def is_unstable(rows: FloatArray) -> BoolArray:
    """Return whether each row lies in a region of 18% of the standard normal distribution."""
    return 0.6 * rows[:, 1] + 0.8 * rows[:, 2] > 0.915


def is_lost(rows: FloatArray) -> BoolArray:
    """Return true for 18% of all runs, whatever their inputs."""
    return create_row_rng(rows).random(len(rows)) < 0.18
