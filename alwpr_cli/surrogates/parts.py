"""The division of a study's outputs into parts that behave alike, each with an `OutputModel` of its own."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from alwpr_cli.core.arrays import IntArray, State
from alwpr_cli.outputs.layout import OutputLayout
from alwpr_cli.surrogates.bounds import Bounds
from alwpr_cli.surrogates.censored import CensoredModel
from alwpr_cli.surrogates.noisy import NoisyModel
from alwpr_cli.surrogates.output_model import OutputModel
from alwpr_cli.surrogates.protocol import Dataset, ShardPlacement, Surrogate
from alwpr_cli.surrogates.smooth import SmoothModel

# Each censored scalar costs a complete fit. Further ones, and vectors, are only clipped to their bounds.
MAX_CENSORED_OUTPUT_COUNT = 16


@dataclass(frozen=True)
class Part:
    names: tuple[str, ...]
    is_noisy: bool
    bounds: Bounds | None = None  # of a censored scalar

    def get_columns(self, layout: OutputLayout) -> IntArray:
        return np.r_[tuple(layout.slices[name] for name in self.names)]

    def select_data(self, data: Dataset, layout: OutputLayout) -> Dataset:
        return (
            data if len(self.names) == len(layout.shapes) else data.select_columns(self.get_columns(layout))
        )

    def fit_model(
        self, surrogate: Surrogate, data: Dataset, rng: np.random.Generator, is_final: bool
    ) -> OutputModel:
        """Fit this part, given the `surrogate` and the `data` of all outputs."""
        surrogate, data = self._select_surrogate(surrogate), self.select_data(data, surrogate.layout)
        if self.bounds:
            return CensoredModel.fit(surrogate, data, self.bounds, self.is_noisy, rng)
        return (NoisyModel if self.is_noisy else SmoothModel).fit(surrogate, data, rng, is_final)

    def restore_model(self, surrogate: Surrogate, data: Dataset, state: State) -> OutputModel:
        surrogate, data = self._select_surrogate(surrogate), self.select_data(data, surrogate.layout)
        if self.bounds:
            return CensoredModel.from_state(surrogate, data, self.bounds, self.is_noisy, state)
        return (NoisyModel if self.is_noisy else SmoothModel).from_state(surrogate, data, state)

    def _select_surrogate(self, surrogate: Surrogate) -> Surrogate:
        if len(self.names) == len(shapes := surrogate.layout.shapes):
            return surrogate
        layout = OutputLayout({name: shapes[name] for name in self.names})
        return replace(
            surrogate, layout=layout, placement=ShardPlacement() if self.bounds else surrogate.placement
        )


def plan_parts(layout: OutputLayout, bounds: dict[str, Bounds], noisy_names: Collection[str]) -> list[Part]:
    """Return the exact outputs, the noisy outputs, and each censored scalar."""
    censored = [name for name in bounds if layout.sizes[name] == 1][:MAX_CENSORED_OUTPUT_COUNT]
    others = [name for name in layout.shapes if name not in censored]
    parts = [
        Part(tuple(name for name in others if (name in noisy_names) == is_noisy), is_noisy)
        for is_noisy in (False, True)
    ]
    parts += [
        Part((name,), name in noisy_names and not bounds[name].is_binary, bounds[name]) for name in censored
    ]
    return [part for part in parts if part.names]
