"""Progress on stderr: a live bar on a terminal, plain lines in a log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from alwpr_cli.study.state import StudyState
from alwpr_cli.workflows.observer import LoggingObserver, Observer, attach_log_handler, format_error_estimate

logger = logging.getLogger(__name__)

# A line is logged each time the run count has grown by this ratio, so that a long fit prints few.
LOG_GROWTH_RATIO = 1.5


class ProgressBarObserver(Observer):
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        self.bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("runs{task.fields[failed]}  {task.description}"),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self.bar.add_task("", total=None, failed="")
        self._logged_run_count = 0

    def report_progress(self, finished_count: int, failed_count: int, total_count: int) -> None:
        self.bar.update(
            self._task,
            completed=finished_count,
            total=total_count,
            failed=f", {failed_count} failed" if failed_count else "",
        )

    def report_update(self, study: StudyState) -> None:
        self.bar.update(self._task, description=format_error_estimate(study))
        if (run_count := len(study.training_runs)) >= LOG_GROWTH_RATIO * self._logged_run_count:
            self._logged_run_count = run_count
            logger.info("%6d runs  %s", run_count, format_error_estimate(study))

    def prompt_choice(self, question: str, choices: list[str]) -> str | None:
        from rich.prompt import Prompt

        if not sys.stdin.isatty():
            return None
        self.bar.update(self._task, visible=False)
        self.bar.stop()
        logger.info(question)
        try:
            answer = Prompt.ask(
                "What now?", console=self.bar.console, choices=[*choices, "quit"], default="quit"
            )
        except EOFError:
            return None
        self.bar.update(self._task, visible=True)
        self.bar.start()
        return None if answer == "quit" else answer


@contextmanager
def display_progress() -> Iterator[Observer]:
    """Yield an observer that writes to stderr, and send log messages there too."""
    if sys.stderr.isatty():
        from rich.highlighter import NullHighlighter
        from rich.logging import RichHandler

        observer = ProgressBarObserver()
        handler = RichHandler(
            console=observer.bar.console,
            show_time=False,
            show_level=False,
            show_path=False,
            highlighter=NullHighlighter(),
        )
        with observer.bar, attach_log_handler(handler):
            yield observer
    else:
        with attach_log_handler():
            yield LoggingObserver()
