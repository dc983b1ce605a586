"""The options of `method: bmars`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from alwpr_cli.config.section import Count, MethodOptions, Positive


class BmarsOptions(MethodOptions):
    implementation: ClassVar[str] = "alwpr_cli.surrogates.bmars.surrogate:Bmars"

    method: Literal["bmars"] = "bmars"
    chains: Annotated[Count, Field(ge=2, le=256)] = 4
    """Independent Markov chains for each output or mode."""
    steps: Annotated[Count, Field(ge=1000, le=10**8)] = 50_000
    """Steps of each chain in a fit from scratch, burn-in included. An update takes fewer."""
    draws: Annotated[Count, Field(ge=4, le=1000)] = 8
    """Posterior draws kept from each chain."""
    max_bases: Annotated[Count, Field(le=2000)] = 200
    """The maximum number of basis functions in a draw, excluding the constant."""
    max_interaction: Annotated[Count, Field(le=6)] = 4
    """The maximum number of inputs in one basis function."""
    max_order: Annotated[Count, Field(le=3)] = 3
    """The highest power of a hinge. 1 gives the piecewise linear hinges of classic MARS."""
    max_modes: Annotated[Count, Field(le=1000)] = 32
    """The maximum number of POD modes of vector outputs."""
    gradient_weight: Positive | None = None
    """The weight of a derivative, per standard deviation of its input, against a value. Default: learned."""
