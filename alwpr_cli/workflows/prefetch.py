"""Asynchronous mode: how many runs to queue ahead, so that no worker waits during `ask` and `tell`."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from alwpr_cli.study.state import StudyState

type Step = Literal["ask", "tell"]

# A queued run was selected by an older model, so none is queued to save less than this share of a run's time.
MIN_IDLE_FRACTION = 0.01
# The queue holds at most one run per worker, or this fraction of the study if that is more.
MAX_QUEUED_FRACTION = 0.25
# A step may take this many times as long as the slowest of its recent calls.
DURATION_MARGIN = 1.5
# The first update also loads the compiled kernels.
FIRST_UPDATE_SECONDS = 1.0


class PrefetchEstimator:
    def __init__(self, study: StudyState, worker_count: int) -> None:
        self._study, self._worker_count = study, worker_count
        self._durations = {"ask": deque([0.0], maxlen=8), "tell": deque([FIRST_UPDATE_SECONDS], maxlen=4)}

    @contextmanager
    def time_step(self, step: Step) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self._durations[step].append(time.monotonic() - start_time)

    def estimate_queue_depth(self, steps: Sequence[Step]) -> int:
        """Return how many runs may finish during `steps`."""
        runs, worker_count = self._study.runs, self._worker_count
        durations = [
            run.result.seconds for run in runs[-4 * worker_count :] if run.result and not run.is_imported
        ]
        if not durations:
            return 0
        idle_fraction = sum(max(self._durations[step]) for step in steps) / max(
            statistics.fmean(durations), 1e-9
        )
        if idle_fraction < MIN_IDLE_FRACTION:
            return 0
        max_depth = max(worker_count, MAX_QUEUED_FRACTION * len(runs))
        return math.ceil(min(DURATION_MARGIN * idle_fraction * worker_count, max_depth))
