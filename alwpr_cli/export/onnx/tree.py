"""The graph of `tree.fill_mixture_moments`: ensembles of local Gaussian processes, blended across splits."""

from collections.abc import Iterable
from functools import reduce
from operator import add

from alwpr_cli.export.onnx.graph import Tensor
from alwpr_cli.export.onnx.local_gp import Moments, predict_mean, predict_moments
from alwpr_cli.surrogates.alwpr_gp.ensemble import Ensemble
from alwpr_cli.surrogates.alwpr_gp.tree import Leaf, Node


def predict_tree(node: Node, points: Tensor) -> Moments:
    """Return the (n, r) moments of the mixture of the leaves below `node`, at (n, d) `points`.

    The law of total variance is applied at each split, which equals applying it once to all leaves.
    """
    if isinstance(node, Leaf):
        return _predict_ensemble(node.ensemble, points)
    offsets = points @ node.plane.normal[:, None] - node.plane.threshold
    ramp = (0.5 + offsets * (0.5 / node.blend_half_width)).clip_below(0.0).clip_above(1.0)
    high_weights = ramp.square() * (3.0 - 2.0 * ramp)
    low_weights = 1.0 - high_weights
    low = _predict_in_support(node.low, points, low_weights)
    high = _predict_in_support(node.high, points, high_weights)
    between_variance = low_weights * high_weights * (high.mean - low.mean).square()
    return Moments(
        low_weights * low.mean + high_weights * high.mean,
        low_weights * low.variance + high_weights * high.variance + between_variance,
    )


def _predict_in_support(node: Node, points: Tensor, weights: Tensor) -> Moments:
    """Evaluate `node` only at the points with positive (n, 1) `weights`, and return 0 at the others."""
    is_supported = weights.apply("Greater", 0.0).apply("Squeeze", [1])
    indices = is_supported.apply("NonZero").apply("Transpose")
    moments = predict_tree(node, points.apply("GatherND", indices))
    shape = points.apply("Shape", end=1).apply("Concat", moments.mean.apply("Shape", start=1), axis=0)
    zeros = points.graph.add_node("Expand", 0.0, shape)
    return Moments(*(zeros.apply("ScatterND", indices, moment) for moment in moments))


def _predict_ensemble(ensemble: Ensemble, points: Tensor) -> Moments:
    """Restate `Ensemble.predict`."""
    best = predict_moments(ensemble.members[0], points)
    if len(ensemble.members) == 1:
        return best

    def average_members(values: Iterable[Tensor]) -> Tensor:
        return reduce(add, (value * weight for value, weight in zip(values, ensemble.weights, strict=True)))

    means = [best.mean, *(predict_mean(member, points) for member in ensemble.members[1:])]
    mean = average_members(means)
    return Moments(mean, best.variance + average_members((member - mean).square() for member in means))
