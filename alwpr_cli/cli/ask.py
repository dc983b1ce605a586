"""`uqrun ask`"""

from typing import Annotated

import typer

from alwpr_cli.cli.arguments import (
    ConfigPath,
    Fresh,
    KeepRuns,
    OutputPath,
    Overrides,
    StudyOption,
    get_study_path,
    validate_output_path,
)


def ask(
    config_path: ConfigPath,
    run_count: Annotated[
        int | None,
        typer.Option("--runs", "-n", min=1, max=100_000, help="Number of points. Default: one batch."),
    ] = None,
    output: OutputPath = None,
    study: StudyOption = None,
    overrides: Overrides = None,
    keep_runs: KeepRuns = False,
    fresh: Fresh = False,
) -> None:
    """Write the next points to run elsewhere, and record them as pending."""
    from alwpr_cli.config import load_config

    config, path = load_config(config_path, overrides or []), get_study_path(config_path, study)
    validate_output_path(output, path, config=config)

    from alwpr_cli.cli.display import display_progress
    from alwpr_cli.export.point_table import require_no_results, write_points
    from alwpr_cli.workflows.ask_tell import ask_points, open_campaign
    from alwpr_cli.workflows.reconcile import parse_conflict_policy

    require_no_results(output, config)
    policy = parse_conflict_policy(keep_runs, fresh)
    with display_progress() as observer, open_campaign(path, config, policy, observer) as campaign:
        rows = ask_points(campaign, run_count)
    write_points(output, campaign.inputs, rows)
