"""`uqrun validate`"""

from typing import Annotated

import typer

from alwpr_cli.cli.arguments import AsJson, ConfigPath, Overrides, StudyOption, get_study_path
from alwpr_cli.errors import UqrunError


def validate(
    config_path: ConfigPath,
    run_count: Annotated[
        int, typer.Option("--runs", "-n", min=2, max=100_000, help="Solver runs to spend.")
    ] = 30,
    study: StudyOption = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Check the error and the error bars on fresh solver runs."""
    from alwpr_cli.cli.job import enter_job

    with enter_job() as job:
        from alwpr_cli.config import load_config

        config, path = load_config(config_path, overrides or []), get_study_path(config_path, study)

        from alwpr_cli.analysis.validation import compute_validation_metrics
        from alwpr_cli.cli.display import display_progress
        from alwpr_cli.io.writers import write_json
        from alwpr_cli.workflows.validate import run_validation

        with display_progress() as observer:
            fitted, new_runs = run_validation(config, path, run_count, job, observer)
        metrics = compute_validation_metrics(fitted, new_runs)
        if not metrics["outputs"]:
            failed_run = next(run for run in new_runs if fitted.study.get_failure(run))
            raise UqrunError(
                f"fewer than 2 of the runs succeeded.\n{fitted.study.format_failure(failed_run)}"
            )
        if as_json:
            write_json(None, metrics)
            return
        print("Fresh runs: {done} done, {failed} failed. Intervals are 95%.".format_map(metrics["runs"]))
        for name, output in metrics["outputs"].items():
            print(
                "{}: error (RMS / std) {:.2g} [{:.2g}, {:.2g}], where the fit estimated {:.2g};".format(
                    name, output["error"], *output["error_interval"], output["estimated_error"]
                ),
                "±1.96 std covers {:.0%} [{:.0%}, {:.0%}].".format(
                    output["coverage"], *output["coverage_interval"]
                ),
            )
