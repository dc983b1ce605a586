"""`fit`: starts, resumes or extends a study."""

import logging
from pathlib import Path

from alwpr_cli.config import Config
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.cluster.job import JobContext
from alwpr_cli.study.lock import lock_study
from alwpr_cli.workflows.adaptive import AdaptiveLoop
from alwpr_cli.workflows.campaign import Campaign
from alwpr_cli.workflows.model_ranks import create_placement
from alwpr_cli.workflows.observer import Observer
from alwpr_cli.workflows.reconcile import open_store
from alwpr_cli.workflows.setup import load_setup

logger = logging.getLogger(__name__)


def fit_study(
    config: Config,
    path: Path,
    job: JobContext,
    observer: Observer,
    conflict_policy: str | None = None,
    retry_failed: bool = False,
) -> Campaign:
    """Run the study at `path`. `conflict_policy` applies if its settings differ: see `open_store`."""
    config.require_budget()
    placement = create_placement(config, job.leader)
    with load_setup(config, path) as setup, lock_study(path):
        store = open_store(path, setup, conflict_policy, observer)
        campaign, study = Campaign(store, placement=placement), store.study
        failed = [run for run in study.select_runs("failed") if not run.is_imported]
        # After the first runs all failed, repeating the command means that the cause has been removed.
        if failed and config.solver and (retry_failed or (study.stop == "failing" and study.layout is None)):
            logger.info("Trying %d failed runs again.", len(failed))
            store.record_retry(failed, charged=False)
        try:
            AdaptiveLoop(campaign, setup.start_dispatcher(store, job, observer)).run()
        finally:
            store.close()
    if campaign.model is None and (config.solver or config.data):
        remedy = "Raise sampling.max_runs." if config.solver else "Add rows to the data."
        done_count = study.count_by_status()["done"]
        raise UqrunError(f"a surrogate needs at least 2 good runs, and there are {done_count}. {remedy}")
    return campaign
