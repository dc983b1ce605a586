"""`uqrun solve`"""

import sys
from pathlib import Path

from alwpr_cli.cli.arguments import ConfigPath, OutputPath, Overrides, PointsPath, validate_output_path
from alwpr_cli.errors import UqrunError


def solve(
    config_path: ConfigPath, points: PointsPath, output: OutputPath = None, overrides: Overrides = None
) -> None:
    """Run the real solver at given points. The same command resumes it."""
    from alwpr_cli.cli.job import enter_job

    with enter_job() as job:
        from alwpr_cli.config import load_config

        config = load_config(config_path, overrides or [])
        validate_output_path(output, Path(f"{config_path.stem}.h5"), points, config=config)

        from alwpr_cli.cli.display import display_progress
        from alwpr_cli.export.run_table import write_runs
        from alwpr_cli.study.state import Run, StudyState
        from alwpr_cli.workflows.solve import solve_points

        study_path = Path(f"{output or points.name}.solve")

        def write_results(study: StudyState, runs: list[Run]) -> None:
            # The files that the solver reads are known only once it has run.
            validate_output_path(output, study_path, config=config)
            write_runs(output, study, runs)

        with display_progress() as observer:
            study, runs = solve_points(config, points, study_path, job, observer, write_results)
        if failed := [run for run in runs if study.get_failure(run)]:
            message = f"{len(failed)} of {len(runs)} runs failed.\n{study.format_failure(failed[0])}"
            if len(failed) == len(runs):
                raise UqrunError(message)
            print(message, file=sys.stderr)
