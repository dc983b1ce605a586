"""The ALWPR posterior: the receptive fields of every basis coefficient, held in shards."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.surrogates.alwpr.receptive_fields import CENTRE, ReceptiveFields
from alwpr_cli.surrogates.alwpr.shard import Shard
from alwpr_cli.surrogates.basis import OutputBasis
from alwpr_cli.surrogates.protocol import Dataset, Posterior, Prediction, ShardPlacement


@dataclass(frozen=True, eq=False)
class AlwprPosterior(Posterior):
    """Shard k holds the coefficients k, k + shard count, and so on."""

    basis: OutputBasis
    data: Dataset
    shards: list[Shard]
    placement: ShardPlacement
    basis_run_count: int  # the number of runs that the basis was built from
    xi: float = np.inf  # Eq. 2.23

    @cached_property
    def coefficients(self) -> FloatArray:
        """(r, run count): the runs in the output basis."""
        return self.basis.project(self.data.values).T

    def predict_mean(self, points: FloatArray) -> FloatArray:
        return self._gather_columns("predict", [], points, False, False)[:, 0].T

    def predict(self, points: FloatArray, *, include_noise: bool = False) -> Prediction:
        moments = self._gather_columns("predict", [], points, True, include_noise)
        return Prediction(moments[:, 0].T, moments[:, 1].T)

    def cross_validate(self) -> FloatArray:
        return self._gather_columns("cross_validate", [self.coefficients], self.data.points).T

    def get_state(self) -> State:
        columns = list(map(self._get_fields, range(self.basis.rank)))
        return {
            "basis": self.basis.get_state(),
            "basis_runs": self.basis_run_count,
            "xi": self.xi,
            "sizes": np.array([len(fields.scalars) for fields in columns]),
            "vectors": np.concatenate([fields.vectors for fields in columns]),
            "scalars": np.concatenate([fields.scalars for fields in columns]),
        }

    def get_diagnostics(self) -> dict[str, float]:
        field_count = sum(len(fields.scalars) - 1 for shard in self.shards for fields in shard.columns)
        return {"xi": self.xi, "fields": field_count}

    def get_receptive_fields(self, column: int) -> tuple[FloatArray, FloatArray]:
        if self.basis.modes is not None:  # Use the mode that contributes most to this output.
            column = int(np.argmax(np.abs(self.basis.modes[:, column]) * self.coefficients.std(axis=1)))
        fields = self._get_fields(column)
        inverses = np.linalg.inv(fields.factors[1:])
        return fields.vectors[1:, CENTRE], inverses @ inverses.mT

    def transform_shards(self, method_name: str, tables: list[Any], *shared: Any) -> AlwprPosterior:
        """Return a copy with the shards that `_call_shards` returns."""
        return replace(self, shards=self._call_shards(method_name, tables, *shared))

    def _call_shards(self, method_name: str, tables: list[Any], *shared: Any) -> list[Any]:
        """Call a method of every shard, with its rows of each (r, ...) table and then with `shared`."""
        count = len(self.shards)
        arguments = [
            (*(np.ascontiguousarray(table[k::count]) for table in tables), *shared) for k in range(count)
        ]
        return self.placement.call(self.shards, method_name, arguments)

    def _gather_columns(self, method_name: str, tables: list[Any], *shared: Any) -> FloatArray:
        parts = self._call_shards(method_name, tables, *shared)
        if len(parts) == 1:
            return parts[0]
        joined = np.empty((self.basis.rank, *parts[0].shape[1:]))
        for index, part in enumerate(parts):
            joined[index :: len(parts)] = part
        return joined

    def _get_fields(self, column: int) -> ReceptiveFields:
        position, shard_index = divmod(column, len(self.shards))
        return self.shards[shard_index].columns[position]
