"""The `execution` and `slurm` sections."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from alwpr_cli.config.section import ConfigValueError, Count, NonNegativeInt, Section, StringList


def _validate_word(value: Any) -> str:
    if not isinstance(value, str | int) or not re.fullmatch(r"[\w.,:+@/=-]+", str(value)):
        raise ConfigValueError(f"write one word of letters, digits and . , : + @ / = -, not {value!r}.")
    return str(value)


def _validate_time_limit(value: Any) -> str:
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", str(value)):
        raise ConfigValueError(f"write minutes, HH:MM:SS or DAYS-HH:MM:SS, as in 04:00:00, not {value!r}.")
    return str(value)


def _parse_directives(lines: list[str]) -> list[str]:
    options = [line.strip().removeprefix("#SBATCH").strip() for line in lines]
    for index, option in enumerate(options):
        if not option.startswith("-") or not option.isprintable():
            raise ConfigValueError(
                f"write an option of sbatch on one line, as in --mem=8G, not {option!r}.", index
            )
    return options


Word = Annotated[str, BeforeValidator(_validate_word, json_schema_input_type=str | int)]


class Execution(Section):
    workers: Count = 1
    """The number of concurrent runs. Under an MPI launcher, the rank count determines it."""
    cores: Count | None = None
    """The cores to fill, with `solver.cores` for each run. It overrides `workers`."""
    asynchronous: bool = False
    """Give a free worker a new point at once instead of waiting for the batch."""
    model_ranks: NonNegativeInt = 0
    """Under an MPI launcher, how many ranks share the per-output models of `alwpr`."""
    job_arrays: bool = False
    """Submit each run as a separate Slurm job, configured by the `slurm` section."""

    def get_worker_count(self, cores_per_run: int) -> int:
        return max(1, self.cores // cores_per_run) if self.cores else self.workers


class Slurm(Section):
    name: Word | None = None
    """The job's name. By default, the config's."""
    partition: Word | None = None
    account: Word | None = None
    time: Annotated[str, BeforeValidator(_validate_time_limit, json_schema_input_type=str | int)] | None = (
        None
    )
    """The time limit of one job: minutes, HH:MM:SS or DAYS-HH:MM:SS."""
    nodes: Count | None = None
    tasks: Count | None = None
    """The total number of MPI ranks, including the leader."""
    tasks_per_node: Count | None = None
    mpi: Word | None = None
    """The value of srun's --mpi option. Default: detected from the installed MPI library."""
    setup: StringList = Field(default_factory=list)
    """Shell lines to run first, such as 'module load openmpi'."""
    directives: Annotated[StringList, AfterValidator(_parse_directives)] = Field(default_factory=list)
    """Further options of sbatch, such as '--mem=8G'."""

    @property
    def total_tasks(self) -> int | None:
        return self.tasks or (self.tasks_per_node and self.tasks_per_node * (self.nodes or 1))

    @model_validator(mode="after")
    def _validate_task_count(self) -> Self:
        if self.tasks and self.tasks_per_node:
            raise ConfigValueError("give either 'tasks' or 'tasks_per_node', not both.", "tasks_per_node")
        if self.tasks and self.nodes and self.tasks < self.nodes:
            raise ConfigValueError(
                f"{self.tasks} is the total over all nodes. Give at least {self.nodes}.", "tasks"
            )
        return self
