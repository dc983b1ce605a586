"""The `inputs` section: one distribution per input."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator
from pydantic.json_schema import SkipJsonSchema

from alwpr_cli.config.section import (
    ConfigValueError,
    Count,
    Fraction,
    Number,
    Positive,
    Section,
    Unit,
    make_tagged_union,
)
from alwpr_cli.errors import suggest_name

# Each string is a coordinate of the surrogate, which is timed on this many.
MAX_CATEGORY_COUNT = 100
# Rows are doubles, which hold every integer up to this.
MAX_INTEGER = 2**53

ExactInteger = Annotated[int, Field(strict=True, ge=-MAX_INTEGER, le=MAX_INTEGER)]


class Measurements(Section):
    """One column of a table."""

    file: str
    column: Count | str | None = None
    """A name, or a number counted from 1. Optional for a table of one column."""


class RandomField(Section):
    """The spatial correlation of an input that has one value per point."""

    points: str
    """A table with one row of 1 to 3 coordinates per point."""
    covariance: Literal["exponential", "gaussian", "matern32", "matern52"]
    length: Positive | list[Positive]
    """The correlation length, or one per coordinate."""
    columns: Annotated[list[Count | str], Field(min_length=1, max_length=3)] | None = None
    """The coordinates, as names or as numbers counted from 1, if the table has other columns too."""
    variance: Fraction = 0.99
    """The fraction of the variance that the Karhunen-Loève expansion keeps."""
    terms: Count | None = None
    """The number of terms of the expansion. By default, the fewest that keep `variance`."""
    point_count: SkipJsonSchema[Count | None] = None  # set with `terms` when the config is loaded


class Distribution(Section):
    distribution: str
    count: Count | None = None
    """Makes the input a vector of this many independent entries, with columns NAME1, NAME2, ..."""
    unit: Unit | None = None
    """A label, such as mm. Values are never converted."""
    field: RandomField | None = None
    """Makes the input a random field, with this distribution at each point."""

    @model_validator(mode="after")
    def _validate_field(self) -> Self:
        if self.field and (self.count or self.measurements or not isinstance(self, BoundedDistribution)):
            message = "a field needs a continuous distribution with given parameters, and no count."
            raise ConfigValueError(message, "field")
        return self

    @property
    def column_count(self) -> int:
        """The number of columns in a row. Those of a field are the coefficients of its terms."""
        return (self.field.terms if self.field else self.count) or 1

    @property
    def value_count(self) -> int | None:
        """The length of the array that the solver gets; None for a scalar."""
        return self.field.point_count if self.field else self.count

    @property
    def measurements(self) -> Measurements | None:
        """The table that the distribution is estimated from, if any."""
        return None

    @property
    def sampled(self) -> Distribution:
        """The distribution that the runs are drawn from."""
        return self

    @property
    def categories(self) -> list[str]:
        """The strings that the input can be. A row holds an index of these."""
        return [] if self.sampled is self else self.sampled.categories

    @property
    def levels(self) -> Sequence[float] | None:
        """The possible values of a discrete input in a row, ascending. None for a continuous input."""
        return None if self.sampled is self else self.sampled.levels

    @property
    def is_integer(self) -> bool:
        """Whether the solver gets an int."""
        return self.sampled is not self and self.sampled.is_integer

    @property
    def fixed_value(self) -> float | None:
        """The value in a row, if only one is possible."""
        levels = self.levels
        return levels[0] if levels is not None and len(levels) == 1 else None


def _remove_infinite_bound(value: Any, info: ValidationInfo) -> Any:
    infinity = -math.inf if info.field_name == "low" else math.inf
    return None if value in (infinity, str(infinity)) else value


OptionalBound = Annotated[Number | None, BeforeValidator(_remove_infinite_bound)]


class BoundedDistribution(Distribution):
    """A parametric distribution that `low` and `high` bound or truncate."""

    low: OptionalBound = None
    high: OptionalBound = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            remedy = "Swap them, or use 'distribution: constant' for a fixed value."
            raise ConfigValueError(f"low ({self.low:g}) must be below high ({self.high:g}). {remedy}", "low")
        return self


class Uniform(BoundedDistribution):
    distribution: Literal["uniform"]
    low: Number
    high: Number


class LogUniform(BoundedDistribution):
    distribution: Literal["loguniform"]
    low: Positive
    high: Positive


class Normal(BoundedDistribution):
    distribution: Literal["normal"]
    mean: Number
    std: Positive


class LogNormal(BoundedDistribution):
    """Give `mean` and `std` of the variable, or `mu` and `sigma` of its logarithm."""

    distribution: Literal["lognormal"]
    mean: Positive | None = None
    std: Positive | None = None
    mu: Number | None = None
    sigma: Positive | None = None

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        self.compute_log_moments()
        return self

    def compute_log_moments(self) -> tuple[float, float]:
        """Return the mean and the standard deviation of the logarithm."""
        match self.mean, self.std, self.mu, self.sigma:
            case None, None, float(mu), float(sigma):
                return mu, sigma
            case float(mean), float(std), None, None:
                variance = math.log1p((std / mean) ** 2)
                return math.log(mean) - variance / 2, math.sqrt(variance)
        raise ConfigValueError(
            "give either mean and std (of the variable) or mu and sigma (of its logarithm)."
        )


class Beta(BoundedDistribution):
    distribution: Literal["beta"]
    alpha: Positive
    beta: Positive
    low: Number = 0.0
    high: Number = 1.0


class Gamma(BoundedDistribution):
    distribution: Literal["gamma"]
    shape: Positive
    scale: Positive


class Triangular(BoundedDistribution):
    distribution: Literal["triangular"]
    low: Number
    mode: Number
    high: Number

    @model_validator(mode="after")
    def _validate_mode(self) -> Self:
        if not self.low <= self.mode <= self.high:
            raise ConfigValueError(
                f"mode ({self.mode:g}) must lie between low ({self.low:g}) and high ({self.high:g}).", "mode"
            )
        return self


class Weibull(BoundedDistribution):
    distribution: Literal["weibull"]
    shape: Positive
    scale: Positive


class Gumbel(BoundedDistribution):
    distribution: Literal["gumbel"]
    location: Number
    scale: Positive


class Exponential(BoundedDistribution):
    distribution: Literal["exponential"]
    rate: Positive


class Fitted(BoundedDistribution):
    """A distribution whose parameters are fitted to measurements. `auto` also selects the family."""

    fit: Measurements

    @property
    def measurements(self) -> Measurements:
        return self.fit


class Empirical(Measurements, Distribution):
    """The empirical distribution of the numbers in one column of a table."""

    distribution: Literal["empirical"]

    @property
    def measurements(self) -> Measurements:
        return self


class Constant(Distribution):
    distribution: Literal["constant"]
    value: Number | ExactInteger
    """A template gets an integer if this is written as one."""

    @property
    def fixed_value(self) -> float:
        return self.value


class Integer(Distribution):
    """Equally probable whole numbers from `low` to `high`, both included."""

    distribution: Literal["integer"]
    low: ExactInteger
    high: ExactInteger

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low > self.high:
            raise ConfigValueError(f"low ({self.low}) must not exceed high ({self.high}). Swap them.", "low")
        return self

    @property
    def levels(self) -> range:
        return range(self.low, self.high + 1)

    @property
    def is_integer(self) -> bool:
        return True


def _validate_choice_values(values: Any) -> Any:
    """Reject duplicate and unusable `values`. If one is a string, as in [304, 316L], all become strings."""
    if not isinstance(values, list | tuple):
        return values
    has_strings, seen = any(isinstance(value, str) for value in values), set[Any]()
    if has_strings and len(values) > MAX_CATEGORY_COUNT:
        raise ConfigValueError(f"{len(values)} strings exceed the limit of {MAX_CATEGORY_COUNT}. Use fewer.")
    for index, value in enumerate(values):
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            raise ConfigValueError(f"{value!r} is no number or string. Put the text in quotes.", index)
        if isinstance(value, str) and not (value and value.isprintable() and value == value.strip()):
            message = f"{value!r} is empty, or has control characters or surrounding spaces. Remove them."
            raise ConfigValueError(message, index)
        if (key := str(value) if has_strings else value) in seen:
            raise ConfigValueError(f"{value!r} is listed twice. Keep one.", index)
        seen.add(key)
    return list(map(str, values)) if has_strings else values


ChoiceValues = Annotated[
    list[Annotated[str, Field(strict=True)]] | list[ExactInteger] | list[Number],
    Field(min_length=1),
    BeforeValidator(_validate_choice_values),
]


class Choice(Distribution):
    """One of a list of values. Numbers are ordered; strings are not."""

    distribution: Literal["choice"]
    values: ChoiceValues
    weights: list[Annotated[Number, Field(ge=0)]] | None = None
    """The relative probability of each value. By default they are equal."""

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.values):
            message = f"there are {len(self.weights)} weights for {len(self.values)} values. Give one each."
            raise ConfigValueError(message, "weights")
        if self.weights is not None and not any(self.weights):
            raise ConfigValueError("all weights are 0. Make at least one positive.", "weights")
        return self

    @property
    def categories(self) -> list[str]:
        return [value for value in self.values if isinstance(value, str)]

    @property
    def weights_by_level(self) -> dict[float, float]:
        """The positive weights, by ascending level."""
        levels: Sequence[Any] = range(len(self.values)) if self.categories else self.values
        pairs = zip(levels, self.weights or [1.0] * len(self.values), strict=True)
        return {level: weight for level, weight in sorted(pairs) if weight}

    @property
    def levels(self) -> list[float]:
        return list(self.weights_by_level)

    @property
    def is_integer(self) -> bool:
        return isinstance(self.values[0], int)


class DesignRange(Section):
    """Give `low` and `high`, or `values`."""

    low: Number | None = None
    high: Number | None = None
    values: ChoiceValues | None = None

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        match self.low, self.high, self.values:
            case float(low), float(high), None:
                if low >= high:
                    raise ConfigValueError(f"low ({low:g}) must be below high ({high:g}). Swap them.", "low")
                return self
            case None, None, list():
                return self
        raise ConfigValueError("give either low and high, or values.")


class Design(Distribution):
    """An input that the user chooses. The surrogate is trained uniformly over its range."""

    distribution: Literal["design"] = "design"
    design: DesignRange

    @property
    def sampled(self) -> Uniform | Choice:
        keys = self.design.model_dump(exclude_none=True) | self.model_dump(include={"count", "unit"})
        if self.design.values is None:
            return Uniform.model_construct(distribution="uniform", **keys)
        return Choice.model_construct(distribution="choice", **keys)


class Scipy(BoundedDistribution):
    """Any continuous distribution of scipy.stats, with SciPy's own parameter names."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Number]
    distribution: Annotated[str, Field(pattern=r"^scipy\.")]


DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "uniform": Uniform,
    "loguniform": LogUniform,
    "normal": Normal,
    "lognormal": LogNormal,
    "beta": Beta,
    "gamma": Gamma,
    "triangular": Triangular,
    "weibull": Weibull,
    "gumbel": Gumbel,
    "exponential": Exponential,
    "empirical": Empirical,
    "auto": Fitted,
    "integer": Integer,
    "choice": Choice,
    "design": Design,
    "constant": Constant,
    "scipy.NAME": Scipy,
}


def _select_distribution(section: Mapping[str, Any]) -> str:
    if "design" in section:
        if section.get("distribution", "design") != "design":
            raise ConfigValueError(
                "a design input has no distribution. Remove one of the keys.", "distribution"
            )
        return "design"
    if section.get("distribution") is None:
        raise ConfigValueError(
            "the key 'distribution' is missing. Example: {distribution: normal, mean: 0, std: 1}."
        )
    name = str(section["distribution"])
    if "fit" in section:
        return _select_fitted_distribution(name, section)
    if name == "auto":
        raise ConfigValueError("'auto' needs measurements. Add 'fit: {file: loads.csv, column: P}'.")
    if name.startswith("scipy."):
        return "scipy.NAME"
    if name not in DISTRIBUTIONS:
        raise ConfigValueError(
            f"unknown distribution '{name}'. {suggest_name(name, DISTRIBUTIONS)}", "distribution"
        )
    return name


def _select_fitted_distribution(name: str, section: Mapping[str, Any]) -> str:
    families = [key for key, kind in DISTRIBUTIONS.items() if issubclass(kind, BoundedDistribution)]
    if name not in families and not name.startswith("scipy."):
        raise ConfigValueError(f"'{name}' cannot be fitted. {suggest_name(name, families)}", "distribution")
    for key in DISTRIBUTIONS.get(name, Fitted).model_fields:
        if key in section and key not in Fitted.model_fields:
            raise ConfigValueError(f"'fit' determines '{key}'. Remove one of them.", key)
    return "auto"


def _lowercase_distribution_name(section: Any) -> Any:
    if isinstance(section, Mapping) and isinstance(section.get("distribution"), str):
        return {**section, "distribution": section["distribution"].lower()}
    return section


DistributionConfig = Annotated[
    Distribution,
    make_tagged_union(DISTRIBUTIONS, _select_distribution),
    BeforeValidator(_lowercase_distribution_name),
]


def fix_input(section: Mapping[str, Any], value: float | str) -> dict[str, Any]:
    """Return the unvalidated `section` of an input with its value fixed, for `--set inputs.x=VALUE`."""
    if "field" in section:
        raise ValueError(
            "a field cannot be fixed at one value. Set the input as a whole, with a distribution."
        )
    kept = {key: section[key] for key in ("count", "unit") if key in section}
    design = section.get("design")
    values = (design if isinstance(design, Mapping) else section).get("values")
    if isinstance(values, list) and any(isinstance(other, str) for other in values):
        # The other strings stay, with a weight of 0, so that a row holds the same index.
        if str(value) not in (labels := list(map(str, values))):
            raise ValueError(f"'{value}' is none of its values. {suggest_name(str(value), labels)}")
        weights = [float(label == str(value)) for label in labels]
        return kept | {"distribution": "choice", "values": labels, "weights": weights}
    if isinstance(value, str):
        raise ValueError(f"'{value}' is not a number. Write a number, or a mapping with a distribution.")
    if section.get("distribution") == "integer":
        return kept | {"distribution": "integer", "low": value, "high": value}
    if isinstance(values, list):
        return kept | {"distribution": "choice", "values": [value]}
    return kept | {"distribution": "constant", "value": value}


def get_column_names(name: str, distribution: Distribution) -> list[str]:
    """Return the columns of the input `name` in a row: its value names, or `k_mode1`, ... for a field."""
    if distribution.field:
        return [f"{name}_mode{index + 1}" for index in range(distribution.column_count)]
    return get_value_names(name, distribution)


def get_value_names(name: str, distribution: Distribution) -> list[str]:
    """Return the names of the values that the solver gets for the input `name`: `R`, or `w1`, `w2`, ..."""
    count = distribution.value_count
    return [name] if count is None else [f"{name}{index + 1}" for index in range(count)]
