"""The statistics behind the figures. A figure needs less precision than a number, so samples are small."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from alwpr_cli.analysis.densities import Densities
from alwpr_cli.analysis.derived_outputs import DerivedOutputs
from alwpr_cli.analysis.integration import scale_budgets
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic, merge_results
from alwpr_cli.analysis.quantiles import Quantiles, compute_hazen_quantiles
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.analysis.sensitivities import Sensitivities
from alwpr_cli.analysis.undefined_values import withhold_undefined_statistics
from alwpr_cli.core.arrays import FloatArray, iterate_chunks

# With this fraction of the budgets of `stats`, the integration error is about a line's width.
BUDGET_FRACTION = 1 / 8
# The levels of the range that holds 90% of the probability.
RANGE_LEVELS = ("0.05", "0.95")
# The points of a quantile band, about a hundred of which lie beyond each edge.
BAND_POINT_COUNT = 2**11


@dataclass
class Overview(Statistic):
    """The sensitivities. It keeps the `context`, so that figures and numbers share one distribution."""

    has_sensitivities: bool

    def compute(self, context: AnalysisContext) -> Results:
        self.context = context
        if not self.has_sensitivities or len(context.outputs.inputs.axes_by_name) < 2:
            return {}
        with scale_budgets(BUDGET_FRACTION):
            return Sensitivities().compute(context)


def compute_distributions(outputs: SelectedOutputs) -> Results:
    """Return the "pdf" and the "quantiles" at RANGE_LEVELS of each of `outputs` that has a distribution."""
    context = AnalysisContext(outputs)
    quantiles = Quantiles([*map(float, RANGE_LEVELS)], refines_tails=False)
    with scale_budgets(BUDGET_FRACTION):
        results = merge_results(Densities().compute(context), quantiles.compute(context))
        if isinstance(outputs, DerivedOutputs):
            withhold_undefined_statistics(results, outputs)
    return {
        name: entry
        for name, entry in results["outputs"].items()
        if np.isfinite([*entry["pdf"]["x"], *entry["pdf"].get("point_masses", {}).get("x", ())]).any()
    }


def compute_quantile_curves(output: SelectedOutputs, levels: Sequence[float]) -> FloatArray:
    """Return the (levels, M) quantiles of the columns of `output`."""
    coefficients = output.predict_mean(output.transform_scores(output.sample_scores(BAND_POINT_COUNT)))
    chunks = iterate_chunks(output.layout.size, BAND_POINT_COUNT)
    return np.vstack(
        [
            compute_hazen_quantiles(output.basis.expand(coefficients, c).T.copy(), np.array(levels))
            for c in chunks
        ]
    ).T
