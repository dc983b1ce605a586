"""`uqrun serve`, against the client of the `umbridge` package."""

import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import alwpr_cli
from alwpr_cli.config.methods import METHODS
from alwpr_cli.errors import UsageError
from alwpr_cli.export.umbridge_model import SurrogateModel
from alwpr_cli.export.umbridge_server import MAX_REQUEST_BYTES, ModelServer
from alwpr_cli.workflows.training import open_fitted_study

umbridge = pytest.importorskip("umbridge")

INPUTS = {
    "a": {"distribution": "uniform", "low": 0, "high": 1},
    "k": {"distribution": "constant", "value": 2},
    "b": {"distribution": "loguniform", "low": 0.01, "high": 100},
}
POINT = [0.25, 2, 3.0]


def create_study(path, method):
    config = {"inputs": INPUTS, "outputs": ["y", "u"], "surrogate": {"method": method}}
    study = alwpr_cli.fit(config, path, quiet=True)
    points = study.ask(16)
    a, b = points["a"], np.log(points["b"])
    study.tell(points, {"y": np.sin(3 * a) + b, "u": np.column_stack([a, a * b, b])})
    return study


@contextmanager
def start_server(study):
    with ModelServer(SurrogateModel(open_fitted_study(study.path), "forward"), "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return create_study(tmp_path_factory.mktemp("serve") / "study.h5", "alwpr-gp")


@pytest.fixture(scope="module")
def server(study):
    with start_server(study) as server:
        yield server


def post_request(server, path, body):
    with closing(http.client.HTTPConnection(*server.server_address, timeout=120)) as connection:
        connection.request("POST", path, json.dumps(body) if isinstance(body, dict) else body)
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.mark.parametrize("method", METHODS)
def test_concurrent_responses_equal_predictions(tmp_path, method):
    study = create_study(tmp_path / "study.h5", method)
    points = [[a, 2, 1 + a] for a in np.linspace(0, 1, 8).tolist()]
    with start_server(study) as server, ThreadPoolExecutor(4) as pool:
        model = umbridge.HTTPModel(server.url, "forward")
        assert (model.get_input_sizes(), model.get_output_sizes()) == ([3], [1, 3])
        assert model.get_output_sizes({"std": True}) == [1, 3, 1, 3]
        assert model.supports_evaluate() and not model.supports_gradient()
        responses = list(pool.map(lambda point: model([point], {"std": True}), points))
        assert model(points[:1]) == responses[0][:2]
    for point, response in zip(points, responses, strict=True):
        prediction = study.predict([point])
        assert response == [
            prediction[name][key].ravel().tolist() for key in ("mean", "std") for name in "yu"
        ]


@pytest.mark.parametrize(
    ("path", "fields", "status", "error_type", "message"),
    [
        ("/Evaluate", {"name": "other"}, 400, "ModelNotFound", "This server has 'forward'"),
        ("/Evaluate", {"input": [[0.5, 2]]}, 400, "InvalidInput", "3 values ['a', 'k', 'b']"),
        ("/Evaluate", {"input": POINT}, 400, "InvalidInput", "a list of one vector"),
        ("/Evaluate", {"input": [["0.5", 2, 1]]}, 400, "InvalidInput", "a must be a number"),
        ("/Evaluate", {"input": [[float("nan"), 2, 1]]}, 400, "InvalidInput", "finite numbers"),
        ("/Evaluate", {"input": [[0.5, 3, 1]]}, 400, "InvalidInput", "k is 3, but the study holds"),
        ("/Evaluate", {"input": [[0.5, 2, -1]]}, 400, "InvalidInput", "b is too far outside"),
        ("/Evaluate", {"config": {"level": 2}}, 400, "InvalidInput", "not {'level': 2}"),
        ("/Evaluate", {"padding": " " * 8 * MAX_REQUEST_BYTES}, 413, "InvalidInput", "the limit is 1048576"),
        ("/Gradient", {}, 400, "UnsupportedFeature", "Evaluate only"),
        ("/Predict", {}, 404, "UnsupportedFeature", "no route POST /Predict"),
    ],
)
def test_invalid_request_gets_protocol_error(server, path, fields, status, error_type, message):
    actual_status, response = post_request(server, path, {"name": "forward", "input": [POINT]} | fields)
    assert (actual_status, response["error"]["type"]) == (status, error_type)
    assert message in response["error"]["message"]


def test_chunked_request_is_rejected(server):
    assert post_request(server, "/Evaluate", iter([b"{}"]))[0] == 411


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.just("std"), values),
    max_leaves=6,
)
FINITE_NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@given(
    JSON_VALUES | st.tuples(st.tuples(FINITE_NUMBERS, st.just(2), FINITE_NUMBERS)), st.none() | JSON_VALUES
)
def test_any_request_gets_finite_output_or_protocol_error(server, vectors, config):
    status, response = post_request(
        server, "/Evaluate", {"name": "forward", "input": vectors, "config": config}
    )
    if status == 200:
        assert np.isfinite(np.concatenate(response["output"])).all()
    else:
        assert (status, response["error"]["type"]) == (400, "InvalidInput")


def test_idle_connection_does_not_block_other_clients(server):
    with socket.create_connection(server.server_address):
        assert umbridge.supported_models(server.url) == ["forward"]


def test_occupied_port_is_usage_error(server):
    with pytest.raises(UsageError, match="Address already in use"):
        ModelServer(server.model, *server.server_address)


def test_command_serves_on_loopback_until_signal(cli, study):
    with cli.start_command("serve", study.path, "--port", 0, "--name", "beam") as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            model = umbridge.HTTPModel(url, "beam")
            assert model([POINT])[0] == study.predict([POINT])["y"]["mean"].tolist()
            assert model([[1.5, 2, 1]]) != model([[1.6, 2, 1]])
            process.send_signal(signal.SIGTERM)
            stderr = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert "Input vector: a, k, b" in stderr and stderr.count("a outside its range") == 1
