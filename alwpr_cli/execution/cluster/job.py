"""The resources of the job that a command runs in."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from alwpr_cli.execution.cluster.deadline import Deadline

if TYPE_CHECKING:
    from alwpr_cli.execution.cluster.mpi import Leader


@dataclass(frozen=True)
class JobContext:
    """The deadline and the MPI leader. The default has no time limit and no MPI launcher."""

    deadline: Deadline = field(default_factory=Deadline)
    leader: Leader | None = None
