"""Subset simulation and importance sampling, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from alwpr_cli.numerics.rare_events import ImportanceProposal, RareEventSampler

REGIONS = {
    "half-space": (50, lambda z: z.sum(axis=1) / 50**0.5 - 4.75, stats.norm.sf(4.75)),
    "two tails": (3, lambda z: np.abs(z[:, 0]) - 4.5, 2 * stats.norm.sf(4.5)),
    "sphere exterior": (6, lambda z: np.vecdot(z, z) - 35, stats.chi2.sf(35, 6)),
    "behind a plateau": (
        2,
        lambda z: np.where(z[:, 0] > 2.5, z[:, 1] - 3, -9),
        stats.norm.sf([2.5, 3]).prod(),
    ),
    "small disk": (2, lambda z: 1e-4 - np.vecdot(z - 1, z - 1), stats.ncx2.cdf(1e-4, 2, 2)),
}


@pytest.mark.parametrize(("dimension", "limit_state", "expected"), REGIONS.values(), ids=REGIONS)
def test_rare_event_probability_matches_closed_form(dimension, limit_state, expected):
    rng = np.random.default_rng(0)
    sampler = RareEventSampler(lambda z: np.tile(limit_state(z)[:, None], 3), dimension, rng)
    proposal = ImportanceProposal(sampler.regions, rng)
    scores, weights = proposal.transform_normals(rng.standard_normal((2**17, dimension + 1)))
    probability = weights @ (limit_state(scores) > 0) / len(scores)
    assert probability == pytest.approx(expected, rel=0.04)
