"""The driver of `fit`: it runs the solver on what a campaign asks for, until a stopping rule is met."""

import time
from contextlib import closing

from alwpr_cli.errors import Interrupted, UqrunError
from alwpr_cli.study.state import Run
from alwpr_cli.workflows.campaign import Campaign
from alwpr_cli.workflows.dispatch import Dispatcher
from alwpr_cli.workflows.prefetch import PrefetchEstimator, Step

# If this many first runs all fail, the set-up is wrong: a space-filling design seldom does so by chance.
MAX_INITIAL_FAILURES = 6
# The design avoids regions where runs fail, so this many consecutive failures mean that the solver is broken.
MAX_CONSECUTIVE_FAILURES = 25
# The journal keeps the runs safe, and a checkpoint only saves replaying updates: it gets this share of time.
CHECKPOINT_TIME_FRACTION = 0.03
MIN_CHECKPOINT_INTERVAL_SECONDS = 10.0


class RepeatedSolverFailureError(UqrunError):
    """More runs would only waste the budget."""


class AdaptiveLoop:
    def __init__(self, campaign: Campaign, dispatcher: Dispatcher) -> None:
        self._campaign, self._dispatcher = campaign, dispatcher
        self._study, self._config = campaign.study, campaign.config
        self._worker_count = dispatcher.executor.worker_count
        self._prefetch = PrefetchEstimator(self._study, self._worker_count)
        self._consecutive_failures = 0
        self._next_checkpoint_time = time.monotonic() + MIN_CHECKPOINT_INTERVAL_SECONDS

    def run(self) -> None:
        """Run until a stopping rule is met. However that ends, the HDF5 file then holds the whole study."""
        reason = ""
        try:
            with closing(self._dispatcher.executor):
                self._campaign.store.record_stop("")
                reason = self._run_batches() if self._config.solver else self._fit_data()
        except Interrupted, KeyboardInterrupt:
            reason = "interrupted"
            raise
        except RepeatedSolverFailureError:
            reason = "failing"
            raise
        finally:
            self._study.stop = reason
            try:
                self._campaign.write_checkpoint()
            except UqrunError:
                if reason:  # Otherwise an earlier error is propagating, and that is the one to report.
                    raise

    def _fit_data(self) -> str:
        self._update_model()
        return "data" if self._campaign.model else "waiting"

    def _run_batches(self) -> str:
        campaign, dispatcher, is_asynchronous = (
            self._campaign,
            self._dispatcher,
            self._config.execution.asynchronous,
        )
        pending = self._study.select_runs("pending")
        dispatcher.total_count = self._study.call_count + campaign.remaining_run_count
        dispatcher.finished_count = self._study.call_count - len(pending)
        dispatcher.failed_count = self._study.count_by_status()["failed"]
        # A lowered budget leaves the runs past it pending.
        dispatcher.submit_runs(pending[: max(0, len(pending) + campaign.remaining_budget)])
        while True:
            if dispatcher.active_count:
                self._check_failures(dispatcher.collect_runs())
            if dispatcher.active_count and not is_asynchronous:
                continue
            dispatcher.check_output_lengths()
            if self._retry_failed_runs() and not is_asynchronous:
                continue
            self._update_model()
            if not (reason := campaign.get_stop_reason()):
                with self._prefetch.time_step("ask"):
                    self._submit_batch("ask")
            elif not dispatcher.active_count:
                return reason
            if (start_time := time.monotonic()) > self._next_checkpoint_time:
                campaign.write_checkpoint()
                interval = (time.monotonic() - start_time) / CHECKPOINT_TIME_FRACTION
                self._next_checkpoint_time = time.monotonic() + max(MIN_CHECKPOINT_INTERVAL_SECONDS, interval)

    def _retry_failed_runs(self) -> bool:
        retries = self._config.require_solver("fit").retries
        failed = self._study.select_runs("failed") if retries else []
        runs = [run for run in failed if run.calls and run.attempt < retries][
            : max(0, self._campaign.remaining_budget)
        ]
        if runs:
            self._campaign.store.record_retry(runs, charged=True)
            self._dispatcher.submit_runs(runs)
        return bool(runs)

    def _update_model(self) -> None:
        if self._dispatcher.active_count:
            if len(self._campaign.select_new_runs()) < self._get_min_update_size():
                return
            if not self._campaign.get_stop_reason():
                self._submit_batch("tell", "ask")
        elif not self._campaign.select_new_runs():
            return
        with self._prefetch.time_step("tell"):
            if self._campaign.tell():
                self._dispatcher.observer.report_update(self._study)

    def _get_min_update_size(self) -> int:
        """Return how many new runs are worth an update in asynchronous mode."""
        if fitted_count := len(self._study.training_runs):
            return self._campaign.get_batch_size(fitted_count)
        initial_size = self._campaign.get_initial_size(self._worker_count)
        return min(initial_size, max(initial_size // 2, len(self._study.runs) - self._worker_count, 1))

    def _submit_batch(self, *upcoming_steps: Step) -> None:
        """Submit the next batch; in asynchronous mode, enough runs to last through `upcoming_steps`."""
        runs, count = self._study.select_runs(), None
        if self._config.execution.asynchronous and len(runs) >= self._campaign.get_initial_size(
            self._worker_count
        ):
            queue_depth = self._prefetch.estimate_queue_depth(upcoming_steps)
            count = self._worker_count + queue_depth - sum(run.result is None for run in runs)
        self._dispatcher.submit_runs(self._campaign.ask(count, self._worker_count))

    def _check_failures(self, finished_runs: list[Run]) -> None:
        study = self._study
        for run in finished_runs:
            self._consecutive_failures = self._consecutive_failures + 1 if study.is_invalid(run) else 0
        if not self._consecutive_failures:
            return
        solver_runs = [run for run in study.select_runs() if not run.is_imported]
        first_runs = solver_runs[: min(MAX_INITIAL_FAILURES, self._dispatcher.total_count)]
        is_conclusive = len(first_runs) == MAX_INITIAL_FAILURES or self._campaign.remaining_run_count <= 0
        if is_conclusive and study.layout is None and all(map(study.get_failure, first_runs)):
            raise RepeatedSolverFailureError(
                f"the first {len(first_runs)} runs all failed.\n{study.format_failure(first_runs[0])}\n"
                "Correct the solver or the config, try it with 'uqrun check', and repeat the command."
            )
        if self._consecutive_failures >= MAX_CONSECUTIVE_FAILURES + 2 * self._worker_count and study.updates:
            raise RepeatedSolverFailureError(
                f"the last {self._consecutive_failures} runs failed.\n"
                f"{study.format_failure(finished_runs[-1])}\n"
                "Once the cause is gone, run the same command with --retry-failed."
            )
