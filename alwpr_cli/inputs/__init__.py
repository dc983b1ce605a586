"""The uncertain inputs: marginal distributions, copula and standard coordinates."""

from alwpr_cli.inputs.files import read_samples
from alwpr_cli.inputs.joint import InputDistribution

__all__ = ["InputDistribution", "read_samples"]
