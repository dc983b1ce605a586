"""`uqrun status`"""

from alwpr_cli.cli.arguments import AsJson, StudyPath, find_study


def status(study: StudyPath = None, as_json: AsJson = False) -> None:
    """Show the runs, the error and why the fit stopped."""
    from alwpr_cli.io.writers import write_json
    from alwpr_cli.study.lock import is_study_locked
    from alwpr_cli.study.store import read_study
    from alwpr_cli.study.summary import format_status, get_status

    path = find_study(study)
    is_running = is_study_locked(path)
    summary = get_status(read_study(path, with_model=False), is_running)
    if as_json:
        write_json(None, summary)
    else:
        print(*format_status(summary), sep="\n")
