"""The current that leaves a three-layer absorbing shield (Stripling and McClarren, 2011)."""

import numpy as np
from alwpr_cli.solvers.options import validate_choice

from alwpr_cli.plugins import Plugin, derivative_name

INPUT_NAMES = ("a", "b", "c", "d", "sigma1", "sigma2", "sigma3")
THICKNESSES = np.array([1.0, 0.25, 1.0])  # cm
ORDINATE_COUNT = 8


def plugin(gradients: bool = False) -> Plugin:
    """Create the solver with the output `current`, and with `gradients` its derivative by each input."""
    validate_choice("gradients", gradients, (True, False))
    nodes, weights = np.polynomial.legendre.leggauss(ORDINATE_COUNT)
    mu, weights = (nodes + 1) / 2, weights / 2

    def solve(
        a: float, b: float, c: float, d: float, sigma1: float, sigma2: float, sigma3: float
    ) -> dict[str, float]:
        transmission = mu * weights * np.exp(-(THICKNESSES @ (sigma1, sigma2, sigma3)) / mu)
        flux = 40 * (2 * np.sin(np.pi * mu * a) + 4 * (b - 0.5) ** 2 + np.sin(d) * (2 * c + d))
        outputs = {"current": float(transmission @ flux)}
        if gradients:
            derivatives = [
                80 * np.pi * mu * np.cos(np.pi * mu * a),
                320 * (b - 0.5),
                80 * np.sin(d),
                40 * (np.cos(d) * (2 * c + d) + np.sin(d)),
                *np.outer(THICKNESSES, -flux / mu),
            ]
            for name, derivative in zip(INPUT_NAMES, derivatives, strict=True):
                outputs[derivative_name("current", name)] = float(np.sum(transmission * derivative))
        return outputs

    return Plugin(solve, dict.fromkeys(INPUT_NAMES))
