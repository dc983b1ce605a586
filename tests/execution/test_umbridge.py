"""A UM-Bridge model as a solver, against the server of the `umbridge` package."""

import asyncio
import json
import math
import socket
import subprocess
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alwpr_cli
from alwpr_cli.config import load_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import Interrupted, UqrunError, UsageError
from alwpr_cli.execution.cluster.deadline import monitor_deadline
from alwpr_cli.execution.cluster.job_files import SOLVER_ENVIRONMENT_VARIABLE, JobFiles, JobRequest
from alwpr_cli.execution.cluster.job_main import execute_request
from alwpr_cli.execution.cluster.remote import compute_solver_digest
from alwpr_cli.execution.cluster.scheduler import ArraySlot
from alwpr_cli.execution.umbridge.jacobian import JacobianPlan
from alwpr_cli.study.store import read_study
from alwpr_cli.workflows.check import check_config

umbridge = pytest.importorskip("umbridge")
web = pytest.importorskip("aiohttp.web")

WAIT_TIMEOUT_SECONDS = 120
INPUTS = """
inputs:
  w: {distribution: uniform, low: 0, high: 1, count: 2}
  k: {distribution: constant, value: 3}
  x: {distribution: normal, mean: 1, std: 0.1}
"""
TASK = Task(1, {"w": np.array([0.5, 0.25]), "k": 3.0, "x": 2.0})


class Model(umbridge.Model):
    """Maps [w1, w2, k] and [x] to [scale k w1 x] and [w1 + w2, w2 x]."""

    def __init__(self, name="forward", operations=()):
        super().__init__(name)
        self.operations, self.input_sizes, self.calls = operations, [3, 1], []
        self.on_evaluate = lambda output: output

    def get_input_sizes(self, config):
        return self.input_sizes

    def get_output_sizes(self, config):
        return [1, 2]

    def supports_evaluate(self):
        return True

    def supports_gradient(self):
        return "Gradient" in self.operations

    def supports_apply_jacobian(self):
        return "ApplyJacobian" in self.operations

    def __call__(self, parameters, config):
        self.calls.append("Evaluate")
        (w1, w2, k), (x,) = parameters
        return self.on_evaluate([[config.get("scale", 1) * k * w1 * x], [w1 + w2, w2 * x]])

    def compute_block(self, output_index, input_index, parameters):
        (w1, w2, k), (x,) = parameters
        blocks = [[[[k * x, 0, w1 * x]], [[k * w1]]], [[[1, 1, 0], [0, x, 0]], [[0], [w2]]]]
        return np.array(blocks[output_index][input_index])

    def gradient(self, output_index, input_index, parameters, sensitivity, config):
        self.calls.append("Gradient")
        return (sensitivity @ self.compute_block(output_index, input_index, parameters)).tolist()

    def apply_jacobian(self, output_index, input_index, parameters, vector, config):
        self.calls.append("ApplyJacobian")
        return (self.compute_block(output_index, input_index, parameters) @ vector).tolist()


class Server:
    """The application of `umbridge.serve_models` on loopback, where that function would bind all interfaces.

    `intercept` may return a response in place of the application's.
    """

    def __init__(self, *models):
        with mock.patch.object(web, "run_app") as run_app:
            umbridge.serve_models(list(models), max_workers=4)
        self.intercept, self.requests = lambda request: None, []

        @web.middleware
        async def handle_request(request, handler):
            self.requests.append(request)
            response = self.intercept(request)
            return await handler(request) if response is None else response

        (application,) = run_app.call_args.args
        application.middlewares.append(handle_request)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._runner = web.AppRunner(application, shutdown_timeout=0.01)
        self._run_coroutine(self._runner.setup())
        self._reservation = self._bind_socket(0)  # keeps the port ours while nothing listens on it
        self.url = f"http://127.0.0.1:{self._reservation.getsockname()[1]}"
        self.start_listening()

    def start_listening(self):
        self._site = web.SockSite(self._runner, self._bind_socket(self._reservation.getsockname()[1]))
        self._run_coroutine(self._site.start())

    def stop_listening(self):
        self._run_coroutine(self._site.stop())

    def close(self):
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._reservation.close()

    def _bind_socket(self, port):
        stream = socket.socket()
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
        stream.bind(("127.0.0.1", port))
        return stream

    def _run_coroutine(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(WAIT_TIMEOUT_SECONDS)


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def start_server():
    with ExitStack() as stack:

        def start_server(*models):
            server = Server(*models)
            stack.callback(server.close)
            return server

        yield start_server


@pytest.fixture
def server(start_server, model):
    return start_server(model)


def format_config(url, settings="", outputs="[f, v]"):
    return f"{INPUTS}solver: {{umbridge: '{url}', {settings}}}\noutputs: {outputs}\n"


def convert_values(result):
    assert not result.failure
    return {name: value.tolist() for name, value in result.values.items()}


@contextmanager
def block_evaluations(model):
    released = threading.Event()
    model.on_evaluate = lambda output: released.wait(WAIT_TIMEOUT_SECONDS) and output
    try:
        yield
    finally:
        released.set()


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ("null", {"y1": 30, "y2": [0.75, 0.5]}),
        ("[f, v]", {"f": 30, "v": [0.75, 0.5]}),
        ("[a, b, c]", {"a": 30, "b": 0.75, "c": 0.5}),
        ("{u: {size: 2}, c: {}}", {"u": [30, 0.75], "c": 0.5}),
    ],
)
def test_vectors_map_to_inputs_and_outputs_in_order(factory, server, outputs, expected):
    solver = factory.make_solver(format_config(f"{server.url}/", "config: {scale: 10}", outputs))
    assert convert_values(solver.run(TASK)) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "count: 2",
            "count: 3",
            "inputs: the model takes 4 values, in vectors of sizes [3, 1], but there are 5",
        ),
        ("[f, v]", "[f]", "outputs: the model returns 3 values, in vectors of sizes [1, 2]"),
        ("[f, v]", "{f: {}, v: {size: 3}}", "but these outputs take 4"),
        ("model: forward", "model: forwrad", "solver.model: the server has no model 'forwrad'. Did you mean"),
        ("model: forward", "", "the server has 2 models. Choose from: forward, other"),
        ("model: forward", "model: forward, gradients: true", "neither Gradient nor ApplyJacobian"),
        ("model: forward", "environment: {A: b}", "cannot be sent to a server"),
        ("model: forward", "config: {a: .nan}", "solver.config: this is sent as JSON"),
        ("http://", "", "solver.umbridge: write a URL such as"),
        ("', model", "?token=Zq9-0451', model", "with no query"),
        ("http://", "http://me:Zq9/0451@", "percent-encoded"),
        (
            "outputs:",
            "# umbridge: http://me:Zq9-0451@localhost\noutputs:",
            "unused or very short credentials",
        ),
    ],
)
def test_config_error_is_reported_before_any_evaluation(factory, start_server, model, old, new, message):
    server = start_server(model, Model("other"))
    error = factory.get_config_error(format_config(server.url, "model: forward").replace(old, new))
    assert message in error and "Zq9" not in error and not model.calls


@pytest.mark.parametrize(
    ("operations", "settings", "calls"),
    [
        (["Gradient"], "", ["Gradient"] * 6),
        (["ApplyJacobian"], "", ["ApplyJacobian"] * 6),
        (["Gradient", "ApplyJacobian"], "gradients: false", []),
    ],
)
def test_derivatives_are_requested_where_supported(factory, start_server, operations, settings, calls):
    model = Model(operations=operations)
    values = convert_values(factory.make_solver(format_config(start_server(model).url, settings)).run(TASK))
    derivatives = {
        "d(f)/d(w)": [6, 0],
        "d(f)/d(x)": 1.5,
        "d(v)/d(w)": [[1, 1], [0, 2]],
        "d(v)/d(x)": [0, 0.25],
    }
    assert values == {"f": 3, "v": [0.75, 0.5]} | (derivatives if calls else {})
    assert model.calls == ["Evaluate", *calls]


@pytest.mark.parametrize(("settings", "call_count"), [("", 1), ("gradients: true", 7)])
def test_expensive_derivatives_need_the_option(factory, start_server, monkeypatch, settings, call_count):
    monkeypatch.setattr("alwpr_cli.execution.umbridge.solver.MAX_DEFAULT_DERIVATIVE_REQUESTS", 5)
    model = Model(operations=["Gradient"])
    factory.make_solver(format_config(start_server(model).url, settings)).run(TASK)
    assert len(model.calls) == call_count


SIZES = st.lists(st.integers(0, 3), min_size=1, max_size=3)


@given(st.sampled_from(["Gradient", "ApplyJacobian"]), SIZES, SIZES, st.integers(0, 4))
def test_plan_recovers_required_columns_of_any_jacobian(operation, input_sizes, output_sizes, start):
    expected = np.random.default_rng(0).normal(size=(sum(output_sizes), sum(input_sizes)))
    blocks = [
        np.hsplit(rows, np.cumsum(input_sizes)) for rows in np.vsplit(expected, np.cumsum(output_sizes))
    ]
    plan, actual = (
        JacobianPlan(operation, input_sizes, output_sizes, [slice(start, None)]),
        np.zeros_like(expected),
    )
    requests = list(plan.iterate_requests(actual))
    for fields, entries in requests:
        block = blocks[fields["outWrt"]][fields["inWrt"]]
        entries[:] = fields["sens"] @ block if operation == "Gradient" else block @ fields["vec"]
    assert np.array_equal(actual[:, start:], expected[:, start:]) and len(requests) == plan.request_count


def test_failed_derivative_request_keeps_the_outputs(factory, start_server, caplog):
    server = start_server(Model(operations=["Gradient"]))
    server.intercept = lambda request: web.Response(status=500) if request.path == "/Gradient" else None
    assert convert_values(factory.make_solver(format_config(server.url)).run(TASK)) == {
        "f": 3,
        "v": [0.75, 0.5],
    }
    assert "Run 1 is kept without derivatives" in caplog.text


@pytest.mark.parametrize(
    ("on_evaluate", "cause"),
    [
        (lambda _: [[math.nan], [1, 2]], "output 'f' is NaN"),
        (lambda _: [[1], [2, -math.inf]], "output 'v' is infinite at entry 1"),
        (lambda _: [[1], [2]], "InvalidOutput: Output vector 1 has invalid length"),
        (lambda _: 1 / 0, "HTTP status 500"),
    ],
)
def test_model_error_fails_run(factory, server, model, on_evaluate, cause):
    model.on_evaluate = on_evaluate
    assert cause in factory.make_solver(format_config(server.url)).run(TASK).failure


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"output": [[null], [1, 2]]}', "output 'f' is NaN"),
        ('{"output": [[1, 2], [3]]}', "sizes [2, 1], not [1, 2]"),
        ('{"output": [["1"], [true, 3]]}', "no valid 'output'"),
        ("<html>\x1b[31mwelcome", "HTTP status 200: <html>welcome"),
    ],
)
def test_malformed_response_fails_run(factory, server, body, cause):
    solver = factory.make_solver(format_config(server.url))
    server.intercept = lambda _: web.Response(text=body)
    assert cause in solver.run(TASK).failure


@pytest.mark.parametrize("framing", ["force_close", "enable_chunked_encoding"])
def test_long_response_is_read_completely(factory, server, framing):
    solver = factory.make_solver(format_config(server.url, "timeout: 120"))
    response = web.Response(text=f'{{"output": [[1], {" " * 10**6} [2, 3]]}}')
    getattr(response, framing)()
    server.intercept = lambda _: response
    assert convert_values(solver.run(TASK)) == {"f": 1, "v": [2, 3]}


@pytest.mark.parametrize("status", [302, 401, 404, 503])
def test_status_of_unavailable_server_leaves_run_pending(factory, server, status):
    solver = factory.make_solver(format_config(server.url))
    server.intercept = lambda _: web.Response(status=status)
    with pytest.raises(Interrupted, match=f"HTTP status {status}.*Run 1 stays pending"):
        solver.run(TASK)


def test_lost_connection_fails_run_only_if_server_is_still_available(factory, server):
    solver, dropped_paths = factory.make_solver(format_config(server.url)), ["/Evaluate"]
    server.intercept = lambda request: request.transport.abort() if request.path in dropped_paths else None
    assert "the connection was lost" in solver.run(TASK).failure
    dropped_paths.append("/Info")
    with pytest.raises(Interrupted, match="the connection was lost"):
        solver.run(TASK)


def test_timeout_fails_run(factory, server, model):
    with block_evaluations(model):
        result = factory.make_solver(format_config(server.url, "timeout: 0.1")).run(TASK)
    assert result.failure == "timed out after 0.1 s"


def test_close_interrupts_request(factory, server, model):
    solver = factory.make_solver(format_config(server.url))
    with ThreadPoolExecutor() as pool, block_evaluations(model):
        future = pool.submit(solver.run, TASK)
        factory.wait_until(lambda: model.calls)
        solver.close()
        assert isinstance(future.exception(WAIT_TIMEOUT_SECONDS / 2), Interrupted)


def test_proxy_is_used_except_for_loopback(factory, server, start_server, monkeypatch):
    proxy, resolve_address = start_server(Model()), socket.getaddrinfo

    def resolve_local_address(host, *arguments):
        if host == "model.invalid":
            raise socket.gaierror
        return resolve_address(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_local_address)
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    assert convert_values(factory.make_solver(format_config(server.url)).run(TASK))
    assert not proxy.requests
    assert convert_values(factory.make_solver(format_config("http://model.invalid:4242")).run(TASK))
    assert str(proxy.requests[-1].url) == "http://model.invalid:4242/Evaluate"


def test_fit_is_concurrent_and_resumes_after_refused_connection(factory, server, model):
    path, study_path = factory.write_config(format_config(server.url)), factory.directory / "c.h5"
    # No evaluation returns unless both workers have a request in progress.
    barrier = threading.Barrier(2, server.stop_listening, WAIT_TIMEOUT_SECONDS)
    model.on_evaluate = lambda output: [barrier.wait(), output][1]
    with pytest.raises(Interrupted, match="Connection refused"):
        alwpr_cli.fit(path, study_path, overrides=["execution.workers=2"], quiet=True)
    counts = read_study(study_path).count_by_status()
    assert (counts["done"], counts["failed"]) == (2, 0) and counts["pending"]
    with pytest.raises(UqrunError, match="Connection refused"):
        alwpr_cli.fit(path, study_path, quiet=True)

    model.on_evaluate = lambda output: output
    server.start_listening()
    runs = alwpr_cli.fit(path, study_path, quiet=True).runs()
    assert len(model.calls) == len(runs["f"]) == 8
    assert runs["f"] == pytest.approx(3 * runs["w"][:, 0] * runs["x"])

    with pytest.raises(UsageError, match=r"solver.config.scale: \(not set\) -> 2"):
        alwpr_cli.fit(path, study_path, overrides=["solver.config.scale=2"], quiet=True)
    model.name, model.input_sizes = "refined", [2, 2]
    with pytest.raises(UsageError, match=r"forward -> refined\s+.*input sizes: \[3, 1\] -> \[2, 2\]"):
        alwpr_cli.fit(path, study_path, quiet=True)


def test_credentials_are_sent_but_not_stored(factory, server, model, monkeypatch):
    header = f"Basic {b64encode(b'me:Zq9/0451').decode()}"

    def authenticate_request(request):
        if request.headers.get("Authorization") != header:
            return web.Response(status=401)
        if request.path == "/Evaluate" and not model.calls:
            model.calls.append("rejected")
            return web.Response(status=500, text=f"no licence for Zq9/0451, {header}")

    server.intercept = authenticate_request
    with pytest.raises(UqrunError, match="HTTP status 401"):
        factory.make_solver(format_config(server.url))
    solver = factory.make_solver(format_config(server.url.replace("//", "//me:Zq9%2F0451@")))
    path = factory.directory / "c.yaml"
    study = read_study(alwpr_cli.fit(path, path.with_suffix(".h5"), quiet=True).path)
    assert study.get_failure(study.runs[0]).endswith("no licence for <redacted>, <redacted>")

    config, files = load_config(path), JobFiles(factory.directory / "job")
    files.write_request(JobRequest(TASK, config, compute_solver_digest(solver), ArraySlot("array", 0)))
    monkeypatch.setenv(SOLVER_ENVIRONMENT_VARIABLE, json.dumps(config.solver.environment))
    with monitor_deadline(enforce_time_limit=False) as deadline:
        execute_request(files, "array", deadline)
    assert files.read_result().values["f"] == 3
    for file in factory.directory.rglob("*"):
        assert file == path or file.is_dir() or b"Zq9" not in file.read_bytes(), file


def test_solve_runs_on_mpi_ranks_and_validate_runs_locally(factory, server, cli, require_program):
    require_program("mpiexec")
    path = factory.write_config(format_config(server.url))
    factory.write_file("points.csv", "w1,w2,x\n0.5,0.25,2\n1,1,3\n")
    command = ["mpiexec", "-n", "2", "uqrun", "solve", path, "points.csv", "-o", "runs.json"]
    subprocess.run(command, cwd=factory.directory, check=True, timeout=WAIT_TIMEOUT_SECONDS)
    assert json.loads((factory.directory / "runs.json").read_text())["outputs"]["f"] == [3, 9]
    study_path = alwpr_cli.fit(path, path.with_suffix(".h5"), quiet=True).path
    cli.run_command("validate", path, "--runs", 5)
    assert len(read_study(study_path).select_runs("done", validation=True)) == 5


def test_check_compares_gradients_with_finite_differences(factory, start_server, monkeypatch):
    monkeypatch.chdir(factory.directory)
    config = load_config(
        factory.write_config(format_config(start_server(Model(operations=["Gradient"])).url))
    )
    assert sum(line.endswith(" ok") for line in check_config(config, True)) == 6
