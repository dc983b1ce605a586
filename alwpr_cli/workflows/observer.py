"""Progress reports and prompts of a workflow. Other messages go through `logging`."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from alwpr_cli.study.state import StudyState

logger = logging.getLogger(__name__)

# The longest silence in a log: short enough to follow it, long enough to keep it small.
LOG_INTERVAL_SECONDS = 30.0
# A surrogate update is logged when the run count has grown by this ratio.
LOG_GROWTH_RATIO = 1.2


class Observer:
    """The base class ignores all reports and declines all prompts."""

    def report_progress(self, finished_count: int, failed_count: int, total_count: int) -> None:
        """Report the number of finished solver calls, out of at most `total_count`."""

    def report_update(self, study: StudyState) -> None:
        """Report that the surrogate was updated."""

    def prompt_choice(self, question: str, choices: list[str]) -> str | None:
        """Return the user's selection from `choices`, or None if the process is not interactive."""
        return None


def format_error_estimate(study: StudyState) -> str:
    return f"error {max(study.updates[-1].errors.values()):.2g}"


@contextmanager
def attach_log_handler(handler: logging.Handler | None = None) -> Iterator[None]:
    """Send the package's messages to `handler` alone, by default to stderr, for the duration of the block."""
    package_logger, handler = logging.getLogger("alwpr_cli"), handler or logging.StreamHandler(sys.stderr)
    previous = package_logger.level, package_logger.propagate
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous[0])
        package_logger.propagate = previous[1]


class LoggingObserver(Observer):
    """Reports progress as log lines."""

    def __init__(self) -> None:
        self._start_time = self._last_log_time = time.monotonic()
        self._progress_text = ""
        self._logged_run_count = 0

    def report_progress(self, finished_count: int, failed_count: int, total_count: int) -> None:
        failures = f", {failed_count} failed" if failed_count else ""
        self._progress_text = f"{finished_count}/{total_count} runs{failures}"
        if time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._log_line(self._progress_text)

    def report_update(self, study: StudyState) -> None:
        run_count, silence = len(study.training_runs), time.monotonic() - self._last_log_time
        if run_count >= LOG_GROWTH_RATIO * self._logged_run_count or silence > LOG_INTERVAL_SECONDS / 10:
            self._logged_run_count = run_count
            self._log_line(f"{self._progress_text or f'{run_count} runs'}, {format_error_estimate(study)}")

    def _log_line(self, text: str) -> None:
        self._last_log_time = time.monotonic()
        logger.info("[%7.1f s] %s", self._last_log_time - self._start_time, text)
