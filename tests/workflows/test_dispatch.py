import logging
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from alwpr_cli.core.runs import Result
from alwpr_cli.study.state import Run
from alwpr_cli.workflows import dispatch
from alwpr_cli.workflows.observer import Observer, attach_log_handler


@pytest.mark.parametrize(("worker_count", "waiting_run", "expected"), [(1, None, "Run 2"), (2, 2, "Run 3")])
def test_hung_run_is_named_and_queued_run_is_not(monkeypatch, worker_count, waiting_run, expected):
    monkeypatch.setattr(dispatch, "MIN_SLOW_RUN_SECONDS", 0.02)
    monkeypatch.setattr(dispatch, "POLL_INTERVAL_SECONDS", 0.01)
    futures, messages = [Future() for _ in range(3)], []

    class FinishOnMessage(logging.Handler):
        def emit(self, record):
            messages.append(record.getMessage())
            for future in futures[1:]:
                future.set_result(Result())

    dispatcher = dispatch.Dispatcher(
        store=SimpleNamespace(record_result=lambda run, result: setattr(run, "result", result)),
        inputs=SimpleNamespace(get_solver_arguments=lambda row: {}),
        solver=SimpleNamespace(release=lambda task, result: None),
        executor=SimpleNamespace(
            worker_count=worker_count,
            submit=lambda tasks: futures,
            is_waiting_for_scheduler=lambda number: number == waiting_run,
        ),
        observer=Observer(),
    )
    futures[0].set_result(Result(seconds=0.001))
    with attach_log_handler(FinishOnMessage()):
        dispatcher.run_all([Run(number, np.zeros(1), "start") for number in (1, 2, 3)], retries=0)
    assert [message.partition(" has no result")[0] for message in messages] == [expected]
