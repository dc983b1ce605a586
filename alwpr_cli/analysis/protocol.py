"""The interface of a statistic, and the context that the statistics of one request share."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from alwpr_cli.analysis.estimate import EstimateTable, serialize_estimates
from alwpr_cli.analysis.moment_integrals import MomentIntegrals
from alwpr_cli.analysis.output_sample import OutputSample
from alwpr_cli.analysis.selected_outputs import SelectedOutputs

if TYPE_CHECKING:
    from alwpr_cli.analysis.optimization.optimum import Optimum
from alwpr_cli.surrogates.failures import PROBABILITY_POINT_COUNT

# A part of the tree that `uqrun stats --json` prints, with NumPy arrays, and NaN for undefined values.
type Results = dict[str, Any]


@dataclass(frozen=True)
class AnalysisContext:
    """The selected outputs under the input distribution. Shared quantities are computed on first use."""

    outputs: SelectedOutputs
    optimum: Optimum | None = None  # the search that chose or checked the design of `outputs`

    @property
    def seed(self) -> int:
        return self.outputs.seed

    @cached_property
    def moments(self) -> MomentIntegrals:
        return MomentIntegrals(self.outputs)

    @cached_property
    def sample(self) -> OutputSample:
        return OutputSample(self.outputs)

    @cached_property
    def failure_probability(self) -> float:
        """The input probability of the region where runs fail."""
        if not self.outputs.model.failures.region:
            return 0.0
        points = self.outputs.transform_scores(self.outputs.sample_scores(PROBABILITY_POINT_COUNT))
        return float(self.outputs.predict_failure(points).mean())

    def split_by_output(self, table: EstimateTable) -> Results:
        """Return the results for estimates of shape (M,). A scalar output gets scalars."""
        tree, indices = serialize_estimates(table), self.outputs.column_indices
        return {"outputs": {name: index_last_axis(tree, index) for name, index in indices.items()}}


class Statistic(Protocol):
    """A property of the outputs' distribution. Its constructor validates its parameters."""

    def compute(self, context: AnalysisContext) -> Results:
        """Return results to merge with those of the other statistics, usually by `split_by_output`.

        They must depend on `context` alone: draw random numbers from `context.seed`.
        """


def index_last_axis(tree: Any, index: slice | int) -> Any:
    """Index the last axis of each array in nested dictionaries."""
    if isinstance(tree, dict):
        return {key: index_last_axis(value, index) for key, value in tree.items()}
    return tree[..., index][()]


def merge_results(target: Results, source: Results) -> Results:
    """Merge the nested dictionaries of `source` into `target`, and return it."""
    for key, value in source.items():
        target[key] = merge_results(target.get(key, {}), value) if isinstance(value, dict) else value
    return target
