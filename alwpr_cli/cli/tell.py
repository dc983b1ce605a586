"""`uqrun tell`"""

from pathlib import Path
from typing import Annotated

import typer

from alwpr_cli.cli.arguments import ConfigPath, KeepRuns, Overrides, StudyOption, get_study_path


def tell(
    config_path: ConfigPath,
    table: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table of inputs and outputs, CSV or HDF5.")
    ],
    study: StudyOption = None,
    overrides: Overrides = None,
    keep_runs: KeepRuns = False,
) -> None:
    """Record the results of runs that were made elsewhere, and update the surrogate."""
    from alwpr_cli.config import load_config

    config, path = load_config(config_path, overrides or []), get_study_path(config_path, study)

    from alwpr_cli.cli.display import display_progress
    from alwpr_cli.inputs import InputDistribution, read_samples
    from alwpr_cli.study.summary import format_status, get_status
    from alwpr_cli.workflows.ask_tell import open_campaign, tell_results
    from alwpr_cli.workflows.importing import read_results
    from alwpr_cli.workflows.reconcile import parse_conflict_policy

    results = read_results(table, config, InputDistribution(config, read_samples(config)))
    policy = parse_conflict_policy(keep_runs, False)
    with display_progress() as observer, open_campaign(path, config, policy, observer) as campaign:
        tell_results(campaign, results, str(table))
    print(*format_status(get_status(campaign.study)), sep="\n")
