"""`ask` and `tell` for a solver that uqrun does not run: one on another machine, or a laboratory."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UsageError
from alwpr_cli.study.lock import lock_study
from alwpr_cli.study.state import Run
from alwpr_cli.study.store import StudyStore, read_study
from alwpr_cli.workflows.campaign import Campaign
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.reconcile import open_store
from alwpr_cli.workflows.setup import load_setup

logger = logging.getLogger(__name__)

# Numbers match if they agree after rounding or truncation to 6 significant digits,
RELATIVE_TOLERANCE = 1e-5
# or to 6 decimals,
ABSOLUTE_TOLERANCE = 1e-6
# provided that this is at most such a fraction of the input's interquartile range.
MAX_TOLERANCE_FRACTION = 1e-3
# Of the points that match a row, those within this multiple of the smallest distance are equally plausible.
AMBIGUITY_RATIO = 10


@contextmanager
def open_campaign(
    path: Path,
    config: Config | None = None,
    conflict_policy: str | None = None,
    observer: Observer | None = None,
) -> Iterator[Campaign]:
    """Lock the study at `path`, and checkpoint it afterwards. Without `config`, the stored one applies."""
    with lock_study(path):
        if config is None:
            store = StudyStore(path, read_study(path))
        else:
            with load_setup(config, path) as setup:
                store = open_store(path, setup, conflict_policy, observer or Observer())
        campaign = Campaign(store)
        campaign.tell()
        yield campaign
        reason = campaign.get_stop_reason()
        is_waiting = not reason or (
            reason in ("max_runs", "exhausted") and store.study.select_runs("pending")
        )
        store.record_stop("waiting" if is_waiting else reason)
        campaign.write_checkpoint()
        store.close()


def ask_points(campaign: Campaign, count: int | None) -> FloatArray:
    """Record `count` new pending runs, by default one batch, and return their (n, input columns) rows."""
    runs = campaign.ask(count)
    if len(runs) < (count or 1) and campaign.remaining_budget > 0:
        logger.warning("Only %d combinations of the discrete inputs were not yet requested.", len(runs))
    elif len(runs) < (count or 1):
        logger.warning("sampling.max_runs leaves room for %d more runs. Raise it to get more.", len(runs))
    return campaign.study.get_input_rows(runs)


def tell_results(campaign: Campaign, results: list[tuple[FloatArray, Result]], source: str) -> None:
    """Match each (input row, result) of the table `source` to a run, record it, and update the model.

    A row fills a pending run, or else a failed one. A repeat of a recorded result is skipped, so a table can
    be told again as it grows. Any other row becomes a new run.
    """
    study, runs = campaign.study, campaign.study.select_runs()
    assigned: dict[Run, Result] = {}
    unmatched, counts = [], Counter[str]()
    matches = _find_matches(campaign, runs, np.array([row for row, _ in results]))
    for index, ((row, result), matching) in enumerate(zip(results, matches, strict=True)):
        recorded = {run: assigned.get(run, run.result) for run in matching}
        pending = [run for run, earlier in recorded.items() if earlier is None]
        failed = [
            run for run in matching if run not in assigned and study.get_failure(run) and not run.is_imported
        ]
        if any(
            _is_repeat(result, earlier)
            for earlier in recorded.values()
            if earlier and not (pending and result.failure)
        ):
            counts["repeated"] += 1
        elif not (open_runs := pending or failed):
            unmatched.append((row, result))
        elif len({run.row.tobytes() for run in open_runs}) > 1:
            raise UsageError(
                f"{source}: data row {index + 1} matches runs {open_runs[0].number} and {open_runs[1].number}"
                ". Nothing was recorded. Write the inputs with more digits."
            )
        else:
            assigned[open_runs[0]] = result
            counts["failed"] += bool(result.failure)
    logger.info(
        "Recorded the results of %d requested runs; %d of them failed.", len(assigned), counts["failed"]
    )
    if counts["repeated"]:
        logger.info("Skipped %d rows that were already recorded.", counts["repeated"])
    if unmatched:
        logger.warning("%d rows matched no pending point, and were added as data.", len(unmatched))
        added = campaign.store.add_runs(np.array([row for row, _ in unmatched]), "told")
        assigned |= zip(added, (result for _, result in unmatched), strict=True)
    campaign.tell(assigned.items())


def _find_matches(campaign: Campaign, runs: list[Run], rows: FloatArray) -> list[list[Run]]:
    """Return, for each of the (n, input columns) `rows`, the runs that it may be a rounded copy of."""
    if not runs or not len(rows):
        return [[] for _ in rows]
    inputs = campaign.inputs
    quartiles = inputs.to_user_units(
        inputs.from_copula(np.outer([-0.6745, 0.6745], np.ones(inputs.dimension)))
    )
    ranges = np.ptp(quartiles[:, inputs.uncertain_columns], axis=0)
    floors = (
        np.clip(MAX_TOLERANCE_FRACTION * ranges, np.finfo(np.float32).tiny, ABSOLUTE_TOLERANCE)
        / RELATIVE_TOLERANCE
    )
    # A difference of asinh is relative for large values, and absolute near 0.
    known, told = (
        np.arcsinh(table[:, inputs.uncertain_columns] / floors)
        for table in (campaign.study.get_input_rows(runs), rows)
    )
    tree = KDTree(known)
    radii = np.minimum(AMBIGUITY_RATIO * tree.query(told, p=np.inf)[0], RELATIVE_TOLERANCE)
    return [
        [runs[index] for index in indices]
        for indices in tree.query_ball_point(told, radii, p=np.inf, return_sorted=True)
    ]


def _is_repeat(result: Result, earlier: Result) -> bool:
    """Return whether `result` adds nothing to `earlier`. A row without outputs never replaces a result."""
    return bool(result.failure) or all(
        name in earlier.values
        and value.shape == earlier.values[name].shape
        and np.allclose(value, earlier.values[name], rtol=RELATIVE_TOLERANCE, atol=0, equal_nan=True)
        for name, value in result.values.items()
    )
