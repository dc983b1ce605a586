"""Executes solver calls on the follower ranks."""

import queue
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from alwpr_cli.config import Config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import Interrupted
from alwpr_cli.execution.cluster.mpi import Follower, Leader
from alwpr_cli.execution.cluster.remote import SolverProxy, compute_solver_digest, make_verified_solver
from alwpr_cli.execution.protocol import Solver


class MpiSolver(SolverProxy):
    """Runs each task on an idle rank. The leader releases the call's record, on the shared file system."""

    def __init__(self, solver: Solver, leader: Leader, config: Config, runs_directory: Path) -> None:
        super().__init__(solver)
        self._leader = leader
        self._closed: Future[None] = Future()
        self._idle_ranks: queue.SimpleQueue[int] = queue.SimpleQueue()
        arguments = config, runs_directory, compute_solver_digest(solver)
        self._load_replies = {
            rank: leader.submit_call(rank, _load_solver, *arguments) for rank in leader.unassigned_ranks
        }
        for rank in leader.unassigned_ranks:
            self._idle_ranks.put(rank)

    def run(self, task: Task) -> Result:
        rank = self._idle_ranks.get()
        try:
            self._wait_for_reply(self._load_replies[rank])
            result: Result = self._wait_for_reply(self._leader.submit_call(rank, _run_task, task))
            return result
        finally:
            self._idle_ranks.put(rank)

    def close(self) -> None:
        """Interrupt the calls without waiting, since a rank may be dead. Ranks close solvers at exit."""
        if not self._closed.done():
            self._closed.set_result(None)
        super().close()

    def _wait_for_reply(self, reply: Future[Any]) -> Any:
        wait([reply, self._closed], return_when=FIRST_COMPLETED)
        if self._closed.done():
            raise Interrupted("the run was stopped.")
        return reply.result()


def _load_solver(follower: Follower, config: Config, runs_directory: Path, expected_digest: str) -> None:
    solver = make_verified_solver(config, runs_directory, expected_digest)
    follower.persistent_state = follower.exit_stack.enter_context(closing(solver))


def _run_task(follower: Follower, task: Task) -> Result:
    solver: Solver = follower.persistent_state
    return solver.run(task)
