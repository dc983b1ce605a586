"""`stats --optimum`"""

from functools import cached_property

import numpy as np

from alwpr_cli.analysis.estimate import Estimate, EstimateTable, serialize_estimates
from alwpr_cli.analysis.optimization.design_model import DesignModel
from alwpr_cli.analysis.optimization.design_space import get_design_values
from alwpr_cli.analysis.optimization.search import DesignSearch
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.config.optimization import bind_optimization
from alwpr_cli.errors import UsageError


class Optimum(Statistic):
    """The best design under the inputs of `outputs`. It chooses those design inputs that are not fixed."""

    def __init__(self, outputs: SelectedOutputs) -> None:
        if (config := outputs.inputs.config).optimize is None:
            raise UsageError(
                "--optimum: the study has no objective. Add 'optimize: {minimize: mean(y)}' to its config, "
                "and run 'uqrun fit' again. That repeats no run."
            )
        self.model = DesignModel(outputs, bind_optimization(config, outputs.model.layout.shapes))

    @cached_property
    def search(self) -> DesignSearch:
        return DesignSearch(self.model)

    def compute(self, context: AnalysisContext) -> Results:
        best, model = self.search.recommendation, self.model
        objective, *constraints = map(Estimate._make, np.transpose(model.to_user_scale(best.criteria)))
        texts = [criterion.text for criterion in model.optimization.constraints]
        estimates: EstimateTable = {
            "objective": objective,
            "constraints": dict(zip(texts, constraints, strict=True)),
        }
        verb = "minimize" if model.criteria[0].sign > 0 else "maximize"
        by_constraint = {
            "limits": model.limits[1:],
            "satisfied": best.criteria.high[1:] <= 0,
            "violated": best.criteria.low[1:] > 0,
            "active": best.is_active,
        }
        return {
            "optimum": {
                "design": get_design_values(model.outputs.model.inputs, context.outputs.inputs),
                "is_optimized": len(model.space.axes) > 0,
                "feasible": best.is_feasible,
                "goal": f"{verb} {model.criteria[0].text}",
                **serialize_estimates(estimates),
                **{
                    key: dict(zip(texts, values.tolist(), strict=True))
                    for key, values in by_constraint.items()
                },
            }
        }
