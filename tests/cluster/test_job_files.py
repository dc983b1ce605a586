import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Result, Task
from alwpr_cli.errors import UqrunError
from alwpr_cli.execution.cluster.deadline import Deadline
from alwpr_cli.execution.cluster.job_files import STARTED_SUFFIX, JobFiles, JobRequest
from alwpr_cli.execution.cluster.job_main import execute_request
from alwpr_cli.execution.cluster.scheduler import ArraySlot

TASK = Task(3, {"a": 0.1}, attempt=2)
TEXTS = st.text('a "\\\n(τ/', max_size=8)
ARRAYS = (st.floats() | st.lists(st.floats(), min_size=1, max_size=3)).map(np.array)


def write_request(directory, **solver_settings):
    inputs = {"a": {"distribution": "uniform", "low": 0, "high": 1}}
    config = parse_config({"inputs": inputs, "solver": {"python": "m.py:f", **solver_settings}})
    files = JobFiles.for_task(directory, TASK, "digest")
    files.write_request(JobRequest(TASK, config, "digest", ArraySlot("array", 4)))
    return files


@given(
    st.builds(
        Result,
        values=st.dictionaries(TEXTS, ARRAYS),
        failure=TEXTS,
        details=TEXTS,
        seconds=st.floats(0, 1e9),
        dependencies=st.dictionaries(TEXTS, TEXTS),
    )
)
def test_result_round_trip_preserves_every_field(tmp_path_factory, result):
    files = JobFiles(tmp_path_factory.getbasetemp() / "round-trip")
    files.write_result(result)
    np.testing.assert_equal(dataclasses.asdict(files.read_result()), dataclasses.asdict(result))


def test_request_takes_environment_from_job_and_reports_its_absence(tmp_path):
    files = write_request(tmp_path, environment={"KEY": "s3cret"})
    assert not any("s3cret" in path.read_text() for path in tmp_path.iterdir())
    request = files.read_request({"KEY": "s3cret"})
    assert (request.task, request.config.solver.environment) == (TASK, {"KEY": "s3cret"})
    with pytest.raises(UqrunError, match=r"did not receive solver\.environment\.KEY"):
        files.read_request({})


def test_superseded_job_does_not_start_solver(tmp_path):
    files = write_request(tmp_path)
    execute_request(files, "earlier-array", Deadline())
    assert not files.get_path(STARTED_SUFFIX).exists()
    with pytest.raises(UqrunError, match=r"m\.py"):
        execute_request(files, "array", Deadline())
