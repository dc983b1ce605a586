"""Behaviour that a one-node Slurm without accounting cannot show, against a stub that prints Slurm's text."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from alwpr_cli.config import load_config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import Interrupted, UqrunError
from alwpr_cli.execution.cluster import job_array, slurm
from alwpr_cli.execution.cluster.job_files import JobFiles

TIMEOUT_SECONDS = 120
REJECTED = "sbatch: error: Batch job submission failed: "
SOCKET_TIMEOUT = "Socket timed out on send/recv operation"
QUEUE_LIMIT = (
    f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{REJECTED}"
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
SOLVER = SimpleNamespace(get_fingerprint=dict, get_reader_fingerprint=dict)


@dataclass
class StubJob:
    array_id: int
    name: str
    index: int
    files: JobFiles
    cluster: str | None = None
    state: str = "PENDING"  # "" once the controller has purged the record
    reason: str = "Priority"

    @property
    def job_id(self):
        return f"{self.array_id}_{self.index}"

    @property
    def is_queued(self):
        return self.state not in ("", "COMPLETED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED")

    def complete(self):
        self.files.write_result(Result(seconds=1.0))
        self.state = "COMPLETED"


class StubSlurm:
    """Replaces subprocess.run. Jobs change their state only when a test sets it."""

    def __init__(self):
        self.jobs, self.array_sizes = [], []
        self.submit_limit = 1000
        self.failures = {"sbatch": [], "squeue": [], "scancel": []}  # (message, whether it takes effect)

    def __call__(self, command, env, **_):
        program, *arguments = command
        options = dict(argument.partition("=")[::2] for argument in arguments)
        error, has_effect = self.failures[program].pop(0) if self.failures[program] else ("", True)
        try:
            output = getattr(self, f"run_{program}")(options, env) if has_effect else ""
        except ValueError as rejection:
            error = str(rejection)
        return subprocess.CompletedProcess(command, int(bool(error)), "" if error else output, error)

    def run_sbatch(self, options, environment):
        script_path = Path(list(options)[-1])
        stems = script_path.read_text().partition("arguments=(")[2].partition(")")[0].split()
        if len(stems) + sum(job.is_queued for job in self.jobs) > self.submit_limit:
            raise ValueError(QUEUE_LIMIT)
        clusters = options.get("--clusters") or options.get("-M") or environment.get("SBATCH_CLUSTERS")
        cluster, array_id = clusters and clusters.split(",")[-1], 100 + len(self.array_sizes)
        self.array_sizes.append(len(stems))
        self.jobs += [
            StubJob(array_id, options["--job-name"], index, JobFiles(script_path.parent / stem), cluster)
            for index, stem in enumerate(stems)
        ]
        return f"{array_id};{cluster}\n" if cluster else f"{array_id}\n"

    def run_squeue(self, options, _):
        assert "--me" in options
        output = ""
        for job in self.jobs:
            is_selected = job.name in options["--name"].split(",") and job.cluster == options.get(
                "--clusters"
            )
            if is_selected and (job.is_queued or (job.state and options.get("--states") == "all")):
                fields = {"j": job.name, "K": job.index, "i": job.job_id, "F": job.array_id}
                fields |= {"T": job.state, "r": job.reason}
                output += " ".join(str(fields[field[1]]) for field in options["--format"].split()) + "\n"
        return output

    def run_scancel(self, options, _):
        for job in self.jobs:
            if {job.job_id, str(job.array_id)} & options.keys() and job.cluster == options.get("--clusters"):
                job.state = "CANCELLED"
        return ""


@pytest.fixture
def stub(monkeypatch):
    stub = StubSlurm()
    monkeypatch.setattr(slurm, "subprocess", SimpleNamespace(**vars(subprocess) | {"run": stub}))
    return stub


@pytest.fixture
def submit_tasks(stub, start_executor):
    def submit_tasks(task_count, *overrides):
        executor = start_executor(*overrides, solver=SOLVER)
        return executor, executor.submit([Task(number, {"a": 0.5}) for number in range(1, task_count + 1)])

    return submit_tasks


@pytest.fixture
def wait_for_job(project, stub):
    def wait_for_job(index):
        project.wait_until(lambda: len(stub.jobs) > index)
        return stub.jobs[index]

    return wait_for_job


@pytest.mark.parametrize("overrides", [[], ["execution.workers=4"]])
def test_batch_above_submit_limit_completes(stub, submit_tasks, wait_for_job, overrides):
    stub.submit_limit = 10
    _, futures = submit_tasks(20, *overrides)
    for index in range(20):
        wait_for_job(index).complete()
    assert [future.result(TIMEOUT_SECONDS).seconds for future in futures] == [1.0] * 20
    assert (stub.array_sizes[0], len(stub.jobs)) == (10, 20)


def test_full_queue_is_reported_and_retried(project, stub, submit_tasks, wait_for_job, caplog):
    stub.submit_limit = 0
    submit_tasks(4)
    project.wait_until(lambda: "QOSMaxSubmitJobPerUserLimit" in caplog.text)
    stub.submit_limit = 4
    wait_for_job(3)


@pytest.mark.parametrize("has_effect", [False, True])
def test_sbatch_timeout_submits_each_run_once(project, stub, submit_tasks, wait_for_job, has_effect):
    stub.failures["sbatch"] = [(REJECTED + SOCKET_TIMEOUT, False)] * 3 + [
        (REJECTED + SOCKET_TIMEOUT, has_effect)
    ]
    _, futures = submit_tasks(2)
    wait_for_job(1)
    stub.failures["squeue"] = [(f"slurm_load_jobs error: {SOCKET_TIMEOUT}", False)] * 2
    project.wait_until(lambda: not stub.failures["squeue"])
    for job in stub.jobs:
        job.complete()
    assert not any(future.result(TIMEOUT_SECONDS).failure for future in futures)
    assert stub.array_sizes == [2]


@pytest.mark.parametrize(
    ("message", "outage_timeout"), [("Invalid partition name specified", 900), (SOCKET_TIMEOUT, 0.3)]
)
def test_persistent_sbatch_failure_stops_driver(stub, submit_tasks, monkeypatch, message, outage_timeout):
    monkeypatch.setattr(job_array, "OUTAGE_TIMEOUT_SECONDS", outage_timeout)
    stub.failures["sbatch"] = [(REJECTED + message, False)] * 1000
    with pytest.raises(UqrunError, match=message):
        submit_tasks(4)[1][0].result(TIMEOUT_SECONDS)


@pytest.mark.parametrize("source", ["directive", "variable", "directive and timeout"])
def test_jobs_on_another_cluster_are_found_and_cancelled(
    project, stub, submit_tasks, wait_for_job, monkeypatch, caplog, source
):
    monkeypatch.setenv("SBATCH_CLUSTERS", "near,far" if source == "variable" else "other")
    stub.failures["sbatch"] = [(REJECTED + SOCKET_TIMEOUT, True)] * ("timeout" in source)
    executor, _ = submit_tasks(1, *["slurm.directives=--clusters=near,far"] * ("directive" in source))
    wait_for_job(0).reason = "Licenses"
    project.wait_until(lambda: "reason: Licenses" in caplog.text)
    executor.close()
    assert [(job.cluster, job.state) for job in stub.jobs] == [("far", "CANCELLED")]


@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ("PENDING", "launch failed requeued held"),
        ("REQUEUE_HOLD", "job requeued in held state"),
        ("SPECIAL_EXIT", "job requeued in special exit state"),
        ("RESV_DEL_HOLD", "ReservationDeleted"),
    ],
)
def test_held_job_is_replaced_twice_despite_scancel_failure(stub, submit_tasks, wait_for_job, state, reason):
    stub.failures["scancel"] = [(f"scancel: error: {SOCKET_TIMEOUT}", False)]
    _, [future] = submit_tasks(1)
    for index in range(3):
        vars(wait_for_job(index)).update(state=state, reason=reason)
    with pytest.raises(UqrunError, match=rf"ended 3 times \({reason}\) before the solver started"):
        future.result(TIMEOUT_SECONDS)
    assert [job.state for job in stub.jobs] == ["CANCELLED"] * 3


@pytest.mark.parametrize(("state", "limit"), [("TIMEOUT", "time"), ("OUT_OF_MEMORY", "memory"), ("", "time")])
def test_job_that_exceeds_limit_fails_its_run_at_once(stub, submit_tasks, wait_for_job, state, limit):
    _, [future] = submit_tasks(1)
    job = wait_for_job(0)
    job.files.write_start_marker()
    if not state:
        log = "slurmstepd: error: *** JOB 100 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
        job.files.stem.with_name(f"{job.name}-0.log").write_text(log)
    job.state = state
    assert f"exceeded its {limit} limit" in future.result(TIMEOUT_SECONDS).failure
    assert len(stub.jobs) == 1


def test_preemptions_do_not_fail_run(submit_tasks, wait_for_job):
    _, [future] = submit_tasks(1)
    for index in range(4):
        wait_for_job(index).files.write_start_marker()
        wait_for_job(index).state = "PREEMPTED"
    wait_for_job(4).complete()
    assert not future.result(TIMEOUT_SECONDS).failure


def test_cancellation_stops_submissions_and_keeps_other_results(stub, submit_tasks, wait_for_job):
    stub.submit_limit = 2
    _, futures = submit_tasks(4, "execution.workers=2")
    wait_for_job(0).state = "CANCELLED"
    for future in futures[0], *futures[2:]:
        assert isinstance(future.exception(TIMEOUT_SECONDS), Interrupted)
    stub.jobs[1].complete()
    assert futures[1].result(TIMEOUT_SECONDS).seconds == 1.0
    assert len(stub.jobs) == 2


def test_jobs_of_version_0_1_0_keep_results_and_are_resubmitted(project, stub, submit_tasks, wait_for_job):
    directory, config_path = project.directory / "runs" / ".jobs", project.directory / "c.yaml"
    directory.mkdir(parents=True)
    result = {"values": {"y": 7.0}, "failure": "", "details": "", "seconds": 2.0}
    # The last result is for other inputs than those of its run.
    for index, state in enumerate(["", "RUNNING", "PENDING", "", ""]):
        files = JobFiles(directory / f"{index + 1:06}-0123456789abcdef")
        task = {"number": index + 1, "arguments": {"a": 0.5 if index < 4 else 0.25}, "attempt": 0}
        request = {"array": "uqrun-old", "index": index, "task": task, "solver": "0123456789abcdef"}
        request |= {"config": load_config(config_path).to_json_data(), "file": str(config_path)}
        files.get_path(".order").write_text(json.dumps(request))
        if index in (0, 4):
            files.get_path(".result").write_text(json.dumps(result))
        stub.jobs.append(StubJob(7, "uqrun-old", index, files, state=state))
    _, futures = submit_tasks(5)
    for index in range(5, 8):
        wait_for_job(index).complete()
    assert [job.state for job in stub.jobs[1:3]] == ["RUNNING", "CANCELLED"]
    stub.jobs[1].files.get_path(".result").write_text(json.dumps(result))
    assert [future.result(TIMEOUT_SECONDS).seconds for future in futures] == [2.0, 2.0, 1.0, 1.0, 1.0]
    assert len(stub.jobs) == 8
