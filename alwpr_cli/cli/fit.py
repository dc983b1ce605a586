"""`uqrun fit`"""

import shlex
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import ConfigPath, Fresh, KeepRuns, Overrides, StudyOption, get_study_path


def fit(
    config_path: ConfigPath,
    study: StudyOption = None,
    overrides: Overrides = None,
    keep_runs: KeepRuns = False,
    fresh: Fresh = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run the failed runs again.")] = False,
) -> None:
    """Run the adaptive study. The same command resumes it."""
    from alwpr_cli.cli.job import enter_job

    with enter_job() as job:
        from alwpr_cli.config import load_config

        config, path = load_config(config_path, overrides or []), get_study_path(config_path, study)
        config.require_budget()
        if not (config.solver or config.data or path.exists()):
            raise config.make_error("add 'solver', or 'data' with earlier runs; or start with 'uqrun ask'.")

        from alwpr_cli.cli.display import display_progress
        from alwpr_cli.study.summary import format_status, get_status
        from alwpr_cli.workflows.fit import fit_study
        from alwpr_cli.workflows.reconcile import parse_conflict_policy

        with display_progress() as observer:
            campaign = fit_study(
                config, path, job, observer, parse_conflict_policy(keep_runs, fresh), retry_failed
            )
        option = "--posterior" if config.calibrate else "--optimum" if config.optimize else "--moments"
        option = "--yield" if option == "--moments" and config.specs else option
        print(
            *format_status(get_status(campaign.study)),
            f"Next: uqrun stats {shlex.quote(str(path))} {option}",
            sep="\n",
        )
