"""The options of `method: alwpr`. Lengths are in standard deviations of the inputs."""

import math
from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from alwpr_cli.config.section import ConfigValueError, Count, Fraction, MethodOptions, Number, Positive

# The weight of a shrunk receptive field at the run that caused it (Chen and Zabaras 2013, eq. 2.21).
SHRUNK_WEIGHT = math.exp(-2)


class AlwprOptions(MethodOptions):
    implementation: ClassVar[str] = "alwpr_cli.surrogates.alwpr.surrogate:Alwpr"

    method: Literal["alwpr"] = "alwpr"
    w_gen: Annotated[float, Field(ge=1e-3, lt=1)] = 0.2
    """A run joins each receptive field in which its weight exceeds this, or else creates a new one."""
    w_e: Fraction = 0.3
    """A run with an error above `epsilon` shrinks each receptive field in which its weight exceeds this."""
    epsilon: Positive | None = None
    """The prediction error, over the output's std, that shrinks receptive fields. Default: adaptive."""
    gamma: Positive = 1e-2
    """The decay parameter of the penalty on candidates near earlier runs."""
    delta: Positive | None = None
    """Stop once xi, the mean weighted predictive variance, is below this."""
    initial_metric: Positive | None = None
    """Initial receptive fields have the metric D = initial_metric * I. Default: from the run spacing."""
    penalty: Annotated[Number, Field(ge=0)] = 1e-12
    """Lambda, the penalty on narrow receptive fields in the cost function of the metric."""
    max_fields: Count | None = None
    """The maximum receptive field count per output. Default: what fits in 320 MB for all outputs."""
    basis: Literal["independent", "reduced"] | None = None
    """One model per output (independent) or per POD mode (reduced). Default: per output, up to 10,000."""
    basis_tolerance: Fraction = 1e-6
    """The fraction of an output's variance that the reduced basis may discard."""

    @field_validator("w_e")
    @classmethod
    def _validate_shrink_threshold(cls, w_e: float) -> float:
        if w_e <= SHRUNK_WEIGHT:
            raise ConfigValueError(
                f"{w_e:g} would widen receptive fields, not shrink them. Use a value above 0.136."
            )
        return w_e
