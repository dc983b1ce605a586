"""Statistics of a derived quantity that does not exist in some samples, such as the time of a crossing."""

from typing import Any

import numpy as np

from alwpr_cli.analysis.derived_outputs import DerivedOutputs
from alwpr_cli.analysis.error_propagation import LATE_TIME
from alwpr_cli.analysis.estimate import serialize_estimates
from alwpr_cli.analysis.event_analysis import EventAnalysis
from alwpr_cli.analysis.protocol import Results
from alwpr_cli.config.expressions import Call, Number
from alwpr_cli.core.arrays import BoolArray
from alwpr_cli.outputs.derived import append_quantities
from alwpr_cli.outputs.layout import OutputLayout

# Undefined values of a smaller probability lie in tails that the surrogate extrapolates, and are ignored.
NEGLIGIBLE_PROBABILITY = 1e-3


def withhold_undefined_statistics(results: Results, outputs: DerivedOutputs) -> None:
    """Add each quantity's `undefined_probability` to `results`, and set to NaN what does not exist then."""
    layout = append_quantities(OutputLayout({}), outputs.quantities)
    for name, values in layout.split_rows(outputs.pilot_values).items():
        if np.isfinite(values).all() or not (statistics := results["outputs"].get(name)):
            continue
        nan, above, below = (
            np.mean(flags, axis=0) for flags in (np.isnan(values), values == np.inf, values == -np.inf)
        )
        is_undefined = nan + above + below > NEGLIGIBLE_PROBABILITY
        for key, entry in statistics.items():
            if key.startswith("quantiles"):
                for label, array in entry.items():
                    is_infinite = (float(label) < below) | (float(label) > 1 - above)
                    entry[label] = _replace_by_nan(array, is_infinite | (nan > NEGLIGIBLE_PROBABILITY))
            elif key == "pdf":
                statistics[key] = _replace_by_nan(entry, is_undefined[..., None])
            elif key != "over" and not key.startswith("exceed"):
                statistics[key] = _replace_by_nan(
                    entry, is_undefined.any() if "aggregate" in key else is_undefined
                )
        exists = Call("<", (Call("abs", (outputs.quantities[name].root,)), Number(LATE_TIME / 2)))
        event = Call("not", (Call("all", (exists,)),))
        statistics |= serialize_estimates(
            {"undefined_probability": EventAnalysis(outputs, event).probability}
        )
    if covariance := results.get("covariance"):
        is_undefined = np.mean(~np.isfinite(outputs.pilot_values), axis=0) > NEGLIGIBLE_PROBABILITY
        is_undefined = np.pad(is_undefined, (outputs.layout.size - layout.size, 0))
        for key in covariance.keys() - {"columns"} if is_undefined.any() else ():
            covariance[key] = _replace_by_nan(covariance[key], is_undefined | is_undefined[:, None])


def _replace_by_nan(tree: Any, mask: BoolArray | np.bool_) -> Any:
    if isinstance(tree, dict):
        return {key: _replace_by_nan(value, mask) for key, value in tree.items()}
    return np.where(mask, np.nan, tree)[()]
