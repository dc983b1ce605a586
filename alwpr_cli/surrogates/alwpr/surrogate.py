"""ALWPR (Chen and Zabaras 2013): receptive fields for each output, refined where errors are large."""

import math
from dataclasses import replace

import numpy as np

from alwpr_cli.config.alwpr import AlwprOptions
from alwpr_cli.core.arrays import FloatArray, State, iterate_chunks
from alwpr_cli.numerics.arithmetic import TINY
from alwpr_cli.numerics.neighbors import compute_squared_distances, find_nearest
from alwpr_cli.numerics.selection import select_greedy_batch
from alwpr_cli.surrogates.alwpr.posterior import AlwprPosterior
from alwpr_cli.surrogates.alwpr.receptive_fields import FieldSettings, ReceptiveFields
from alwpr_cli.surrogates.alwpr.refinement import DUPLICATE_DISTANCE
from alwpr_cli.surrogates.alwpr.shard import Shard
from alwpr_cli.surrogates.basis import OutputBasis, build_pod_basis, build_scaled_basis
from alwpr_cli.surrogates.protocol import CandidateSet, Dataset, Surrogate

# A field is fitted to at least this many runs per parameter. With 2, its leave-one-out error is too noisy.
MIN_RUNS_PER_PARAMETER = 4
# The initial radius is a median over this many runs, which bounds its cost.
RADIUS_SAMPLE_COUNT = 128
# A new basis means refitting every field, so it waits until the run count has grown by this ratio.
BASIS_GROWTH_RATIO = 1.25
# The default epsilon, as a fraction of the RMS error on the new runs.
EPSILON_FRACTION = 0.1
# Smaller errors are rounding, which no field removes.
MIN_EPSILON = 1e-10
# N of Eq. 2.23: as in the paper, but a power of 2 for the Sobol sequence.
XI_SAMPLE_COUNT = 1024
# The memory that the default `max_fields` allows. A checkpoint holds up to three more copies.
MAX_FIELD_BYTES = 320e6
# Past this many output columns, independent fields take many minutes, and the default is the reduced basis.
MAX_INDEPENDENT_COLUMN_COUNT = 10_000


class Alwpr(Surrogate[AlwprPosterior]):
    options: AlwprOptions
    uses_shards = True

    def fit(
        self, data: Dataset, rng: np.random.Generator, *, warm_start: AlwprPosterior | None = None
    ) -> AlwprPosterior:
        points, old_count = data.points, len(warm_start.data if warm_start else data)
        old_points, new_points = points[:old_count], points[old_count:]
        if warm_start and not self._needs_new_basis(warm_start, data):
            posterior = replace(warm_start, data=data)
        else:
            shards = warm_start.shards if warm_start else [Shard(self._settings, [])] * self.placement.count
            basis = self._build_basis(data.values)
            posterior = AlwprPosterior(basis, data, shards, self.placement, len(data))
            tables, radius = [posterior.coefficients[:, :old_count]], self._compute_initial_radius(old_points)
            max_fields = self._get_max_fields(posterior)
            posterior = posterior.transform_shards("change_basis", tables, old_points, radius, max_fields)
        if old_count < len(data):
            errors = np.abs(posterior.coefficients[:, old_count:] - posterior.predict_mean(new_points).T)
            if posterior.basis.modes is None:  # Measure an error against the typical std within its output.
                errors *= self.layout.broadcast_to_columns(np.sqrt(list(self.layout.sizes.values())))[:, None]
            epsilon = max(self.options.epsilon or EPSILON_FRACTION * np.sqrt(np.mean(errors**2)), MIN_EPSILON)
            arrays, max_fields = [posterior.coefficients, errors > epsilon], self._get_max_fields(posterior)
            posterior = posterior.transform_shards("add_runs", arrays, points, max_fields)
        sample = self.inputs.sample(XI_SAMPLE_COUNT, rng)
        eta = self._compute_distance_factor(find_nearest(sample, points)[1])
        xi = np.mean(_compute_total_variance(posterior, sample) * eta)  # Eq. 2.23
        return replace(posterior, xi=float(xi))

    def restore_posterior(self, state: State, data: Dataset) -> AlwprPosterior:
        starts, count = np.cumsum(state["sizes"])[:-1], self.placement.count
        vectors, scalars = np.split(state["vectors"], starts), np.split(state["scalars"], starts)
        columns = list(map(ReceptiveFields, vectors, scalars, strict=True))
        shards = [Shard(self._settings, columns[index::count]) for index in range(count)]
        basis, basis_run_count = OutputBasis.from_state(state["basis"]), int(state["basis_runs"])
        return AlwprPosterior(basis, data, shards, self.placement, basis_run_count, float(state["xi"]))

    def propose_batch(
        self, posterior: AlwprPosterior, candidates: CandidateSet, batch_size: int, rng: np.random.Generator
    ) -> FloatArray:
        """Maximise Eq. 2.19 greedily: the product of variance, input density and distance factor."""
        points = candidates.points
        log_density = np.nan_to_num(self.inputs.compute_log_density(points), nan=np.finfo(float).min)
        log_weights = np.log(_compute_total_variance(posterior, points) + TINY) + log_density

        def score_candidates(squared_distances: FloatArray) -> FloatArray:
            return log_weights + np.log(self._compute_distance_factor(squared_distances) + TINY)

        run_points = np.vstack([posterior.data.points, candidates.pending])
        return points[select_greedy_batch(points, run_points, batch_size, score_candidates)]

    def has_converged(self, posterior: AlwprPosterior) -> bool:
        return bool(self.options.delta and posterior.xi <= self.options.delta)

    @property
    def _settings(self) -> FieldSettings:
        member_limit, shrink_limit = -2 * math.log(self.options.w_gen), -2 * math.log(self.options.w_e)
        min_member_count = MIN_RUNS_PER_PARAMETER * (self.inputs.dimension + 1)
        return FieldSettings(member_limit, shrink_limit, self.options.penalty, min_member_count)

    def _compute_distance_factor(self, squared_distances: FloatArray) -> FloatArray:
        """Return eta of Eq. 2.18: near 0 beside a run, and 1 far from all."""
        return -np.expm1(-self.options.gamma * squared_distances)

    def _build_basis(self, values: FloatArray) -> OutputBasis:
        is_large = self.layout.size > MAX_INDEPENDENT_COLUMN_COUNT
        if self.options.basis == "reduced" or (not self.options.basis and is_large):
            return build_pod_basis(values, self.layout, self.options.basis_tolerance)
        return build_scaled_basis(values, self.layout)

    def _needs_new_basis(self, posterior: AlwprPosterior, data: Dataset) -> bool:
        """Return whether the runs have grown enough, or a column varies that the basis takes for constant."""
        if len(data) >= BASIS_GROWTH_RATIO * posterior.basis_run_count:
            return True
        is_constant = posterior.basis.scale == 0
        if np.all(data.values[:, is_constant] == posterior.basis.offset[is_constant]):
            return False
        return bool(build_scaled_basis(data.values, self.layout).scale[is_constant].any())

    def _get_max_fields(self, posterior: AlwprPosterior) -> int:
        field_bytes = sum(table.nbytes for table in ReceptiveFields.create_empty(1, self.inputs.dimension))
        return self.options.max_fields or max(1, int(MAX_FIELD_BYTES / (field_bytes * posterior.basis.rank)))

    def _compute_initial_radius(self, points: FloatArray) -> float:
        """Return the radius of D_def, at which a typical initial field has the minimum number of members."""
        if self.options.initial_metric:
            return self.options.initial_metric**-0.5
        distinct = np.unique(points, axis=0)
        stride = math.ceil(len(distinct) / RADIUS_SAMPLE_COUNT)
        squared_distances = compute_squared_distances(distinct[::stride], distinct)
        rank = min(self._settings.min_member_count, len(distinct) - 1)
        squared_radius = np.median(np.partition(squared_distances, rank, axis=1)[:, rank])
        return max(math.sqrt(squared_radius / self._settings.member_limit), DUPLICATE_DISTANCE)


def _compute_total_variance(posterior: AlwprPosterior, points: FloatArray) -> FloatArray:
    """Return the (n,) predictive variance of Eq. 2.17, summed over the coefficients."""
    chunks = iterate_chunks(len(points), posterior.basis.rank)
    return np.concatenate(
        [posterior.predict(points[chunk], include_noise=True).variance.sum(axis=1) for chunk in chunks]
    )
