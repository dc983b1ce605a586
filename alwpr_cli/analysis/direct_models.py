"""Surrogates of derived values themselves, where they are more accurate than values derived from outputs.

The height of a narrow peak that moves in time is smooth in the inputs, although no entry of its waveform is.
Conversely, `max(a, b)` has a kink that neither output has. Cross-validation decides for each case.
"""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from alwpr_cli.config.expressions import COMPARISONS, Call, Name, Node, Number, list_names, replace_nodes
from alwpr_cli.config.scope import CROSSINGS, LOGICAL_FUNCTIONS, REDUCTIONS, WAVEFORM_FUNCTIONS
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.numerics.random import RandomStream, create_rng
from alwpr_cli.outputs.derived import VariableColumns, evaluate_runs
from alwpr_cli.outputs.expressions import evaluate_expression
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.model import FittedModel
from alwpr_cli.surrogates.protocol import Dataset, ShardPlacement

# A value that follows from the outputs with this RMS error, relative to its std, is not worth another fit.
SUFFICIENT_ERROR = 1e-3
# A direct model must have this fraction of the error, since it loses the dependence on the outputs' errors.
MAX_ERROR_RATIO = 0.8
# Fewer held-out runs cannot tell two models apart.
MIN_RUN_COUNT = 8


@dataclass(frozen=True)
class DirectModel:
    model: FittedModel  # of one scalar output, which has the name that replaces the subtree
    seed: int  # of its sample paths, whose errors are independent of the outputs'
    held_out: FloatArray  # (runs, 1)


# For each model and subtree, the tree that replaces it, and the direct model that this names, if any.
_SELECTIONS: WeakKeyDictionary[FittedModel, dict[Node, tuple[Node, DirectModel | None]]] = WeakKeyDictionary()


class DirectModelSelector:
    """Replaces subtrees by the names of direct `models`. They depend on the runs alone, and are cached."""

    def __init__(self, model: FittedModel, definitions: Collection[Node]) -> None:
        """`definitions` are the trees of the derived quantities."""
        self._model, self._definitions = model, definitions
        self._selections = _SELECTIONS.setdefault(model, {})
        self.models: dict[str, DirectModel] = {}

    def substitute_models(self, root: Node) -> Node:
        """Return the tree that predicts `root` best, and add the direct models in it to `models`."""
        return replace_nodes(root, self._substitute_call)

    def _substitute_call(self, node: Node) -> Node | None:
        if not isinstance(node, Call):
            return None
        composed = replace(node, arguments=tuple(map(self.substitute_models, node.arguments)))
        is_reduction = node.function in REDUCTIONS and (len(node.arguments) == 1 or node.function == "mean")
        # A function of a single value, such as `1.2 - peak`, stays consistent with that value.
        is_combination = node in self._definitions and len(list_names(composed)) > 1
        is_candidate = is_reduction or is_combination or node.function in (*WAVEFORM_FUNCTIONS, "[]")
        if not is_candidate or node.function in (*COMPARISONS, *LOGICAL_FUNCTIONS):
            return composed
        if composed not in self._selections:
            self._selections[composed] = self._select_route(node, composed)
        replacement, direct = self._selections[composed]
        if direct:
            self.models[list_names(replacement)[0]] = direct
        return replacement

    def _select_route(self, node: Call, composed: Node) -> tuple[Node, DirectModel | None]:
        """Compare `composed`, which is `node` with its arguments substituted, with a direct model of it."""
        model, data, config = self._model, self._model.data, self._model.inputs.config
        # A direct model would have noise of its own, unrelated to that of the outputs in the same event.
        if len(data) < MIN_RUN_COUNT or model.noise_dimension:
            return composed, None
        if not VariableColumns(list_names(node), config, model.layout).outputs:
            return composed, None
        input_rows = model.inputs.to_exact_user_units(data.points)
        values = evaluate_runs(node, config, model.layout, input_rows, data.values, data.results)
        # A crossing that does not occur is censored at the end of the run, like a value at a cap.
        cap = np.inf
        if node.function in CROSSINGS and np.isinf(values).any():
            end_time = Call("max", node.arguments[-1:])
            cap = evaluate_runs(end_time, config, model.layout, input_rows, data.values, data.results).max()
        values = np.minimum(values, cap)
        if values.shape[1] > 1 or not np.isfinite(values).all() or not np.ptp(values):
            return composed, None

        def compute_error(held_out: FloatArray) -> float:
            errors = (np.minimum(held_out, cap) - values) / values.std()
            return float(np.sqrt(np.mean(np.square(np.where(np.isnan(errors), np.inf, errors)))))

        names = list_names(composed)
        variables = VariableColumns(names, config, model.layout).split_rows(
            input_rows, self._held_out_outputs
        )
        variables |= {name: self.models[name].held_out for name in names if name in self.models}
        if (error := compute_error(evaluate_expression(composed, variables))) < SUFFICIENT_ERROR:
            return composed, None
        seed = zlib.crc32(repr(node).encode())
        name = Name(f"derived value {seed}")
        # The final error estimate takes five times as long as the fit, so only the winner gets it.
        if not compute_error(self._fit_model(name, values, False).cross_validate()) < MAX_ERROR_RATIO * error:
            return composed, None
        if (direct := self._fit_model(name, values, True)).noise_dimension:
            return composed, None
        replacement = name if np.isinf(cap) else Call("uncensor", (name, Number(float(cap))))
        return replacement, DirectModel(direct, seed, direct.cross_validate())

    def _fit_model(self, name: Name, values: FloatArray, is_final: bool) -> FittedModel:
        model = self._model
        surrogate = replace(model.surrogate, layout=OutputLayout({name.name: ()}), placement=ShardPlacement())
        rng = create_rng(model.inputs.config.seed, RandomStream.TRAINING)
        direct = FittedModel.fit(surrogate, Dataset(model.data.points, values), rng, is_final=is_final)
        return direct.replace_failed_points(model.failed_points)

    @cached_property
    def _held_out_outputs(self) -> FloatArray:
        return self._model.cross_validate()
