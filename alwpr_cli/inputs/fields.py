"""Random fields: a row holds Karhunen-Loève coefficients, and the solver gets one value per point.

Shapes: n rows, N points, m terms.
"""

import re
from functools import cached_property, lru_cache

import numpy as np

from alwpr_cli.config import Config
from alwpr_cli.config.distributions import Distribution, RandomField
from alwpr_cli.config.schema import MAX_INPUT_COLUMNS
from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.inputs.marginals import create_marginal
from alwpr_cli.io.table import Table, read_table
from alwpr_cli.numerics.karhunen_loeve import KarhunenLoeve
from alwpr_cli.numerics.threads import limit_blas_threads

# The modes of this many values take 1.6 GB.
MAX_MODE_VALUE_COUNT = 200_000_000
# A term with less than this fraction of the variance is rounding error.
MIN_TERM_VARIANCE = 1e-7

_IDENTIFIER_PATTERN = re.compile(r"((node|point|cell|element)[ _]?)?(id|no\.?|number|index|label|#)?", re.I)
_COORDINATE_PATTERN = re.compile(r"[xyz]\b.*", re.I)


class FieldTransform:
    """Maps the coefficients of a field on (N, dimensions) `points` to its values, and back."""

    def __init__(self, distribution: Distribution, points: FloatArray) -> None:
        assert distribution.field
        self._field, self._points = distribution.field, points
        self._marginal = create_marginal(distribution)

    @cached_property
    def modes(self) -> FloatArray:
        """(N, m): the normal score at each point per unit of each coefficient."""
        with limit_blas_threads():
            return _get_expansion(self._field, self._points).compute_modes(self._field.terms or 0)

    def compute_values(self, coefficients: FloatArray) -> FloatArray:
        """Map (n, m) `coefficients` to the (n, N) values at the points."""
        # Unlike BLAS, einsum rounds alike with any thread count, and recovery compares a task's values.
        return self._marginal.from_scores(np.einsum("nm,pm->np", coefficients, self.modes))

    def project_values(self, values: FloatArray) -> FloatArray:
        """Return the (n, m) coefficients whose normal scores are closest to those of (n, N) `values`."""
        modes = self.modes
        return np.linalg.solve(modes.T @ modes, modes.T @ self._marginal.to_scores(values).T).T

    def project_gradient(self, coefficients: FloatArray, gradient: FloatArray) -> FloatArray:
        """Map (N, M) derivatives by the values, at (m,) `coefficients`, to (m, M) ones by those."""
        scores = self.modes @ coefficients
        log_densities = self._marginal.compute_log_density(self._marginal.from_scores(scores))
        slopes = np.exp(-(scores**2) / 2 - log_densities) / np.sqrt(2 * np.pi)
        return self.modes.T @ (slopes[:, None] * gradient)

    def is_in_support(self, values: FloatArray) -> BoolArray:
        return np.isfinite(self._marginal.compute_log_density(values))


def resolve_fields(config: Config) -> dict[str, dict[str, int]]:
    """Return the `terms` and the `point_count` of each field of `config` that lacks the latter, by name."""
    resolved = {}
    for name, distribution in config.inputs.items():
        if (field := distribution.field) and field.point_count is None:
            points = read_field_points(config, name, field)
            kept_variances = _get_expansion(field, points).kept_variances
            limit = min(MAX_INPUT_COLUMNS, MAX_MODE_VALUE_COUNT // len(points), len(kept_variances))
            required_count = int(np.searchsorted(kept_variances, field.variance)) + 1
            if (term_count := field.terms or required_count) > limit and kept_variances[
                limit - 1
            ] < field.variance:
                message = (
                    f"{100 * field.variance:g}% of the variance needs more than the limit of {limit} terms, "
                    f"which keep {kept_variances[limit - 1]:.1%}. Use a smoother covariance (matern32) or a "
                    "greater length; or set 'variance' or 'terms' to drop the finest variation."
                )
                raise config.make_error(message, "inputs", name, "field")
            rank = int(np.sum(np.diff(kept_variances, prepend=0) > MIN_TERM_VARIANCE))
            resolved[name] = {"terms": min(term_count, limit, rank), "point_count": len(points)}
    return resolved


def describe_field(field: RandomField, points: FloatArray) -> str:
    """Return a sentence about the expansion of `field` on (N, dimensions) `points`."""
    kept_variance = _get_expansion(field, points).kept_variances[(field.terms or 0) - 1]
    return (
        f"a field on {len(points):,} points in {points.shape[1]}D; "
        f"{field.terms} terms keep {kept_variance:.1%} of its variance."
    )


def read_field_points(config: Config, name: str, field: RandomField) -> FloatArray:
    """Read the (N, dimensions) points of the `field` of input `name`."""
    keys = "inputs", name, "field"
    names = [column for column in field.columns or () if isinstance(column, str)]
    table = read_table(config.resolve_path(field.points, *keys, "points"), names)
    if not (columns := field.columns or _infer_coordinate_columns(table)):
        found = ", ".join(table.names[:8]) or f"{table.width} unnamed columns"
        message = f"which columns of {table.path} ({found}) are coordinates? Add 'columns: [x, y]' or [2, 3]."
        raise config.make_error(message, *keys)
    points = np.column_stack([table.read_column(column) for column in columns])
    if isinstance(field.length, list) and len(field.length) != len(columns):
        message = (
            f"there are {len(field.length)} lengths for {len(columns)} coordinates. Give one, or one each."
        )
        raise config.make_error(message, *keys, "length")
    if field.point_count not in (None, len(points)):
        message = f"{table.path} has {len(points)} points, not {field.point_count}. Remove 'point_count'."
        raise config.make_error(message, *keys)
    return points


def _infer_coordinate_columns(table: Table) -> list[int | str]:
    """Return the numbers, from 1, of the columns that are no identifiers; none if that is ambiguous."""
    columns = list(range(table.has_row_labels, table.width))
    if table.names:
        columns = [index for index in columns if not _IDENTIFIER_PATTERN.fullmatch(table.names[index])]
        is_ambiguous = len({bool(_COORDINATE_PATTERN.fullmatch(table.names[index])) for index in columns}) > 1
    else:
        is_ambiguous = len(columns) > 1 and bool(np.all(np.diff(table.read_column(columns[0] + 1)) == 1))
    return [] if is_ambiguous or len(columns) > 3 else [index + 1 for index in columns]


def _get_expansion(field: RandomField, points: FloatArray) -> KarhunenLoeve:
    scaled = (points - points.min(axis=0)) / field.length
    return _compute_expansion(scaled.tobytes(), len(scaled), field.covariance, field.variance)


@lru_cache(maxsize=8)
def _compute_expansion(points: bytes, point_count: int, covariance: str, variance: float) -> KarhunenLoeve:
    with limit_blas_threads():
        return KarhunenLoeve(np.frombuffer(points).reshape(point_count, -1), covariance, variance)
