"""The time of a request to `uqrun serve`, next to the `umbridge` package's server with a trivial model."""

import argparse
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import umbridge
from harness.command_line import print_header, print_row

import alwpr_cli
from alwpr_cli.config.methods import METHODS
from alwpr_cli.workflows.training import open_fitted_study

POINT = [0.3, 0.6, 0.2]
WARM_UP_COUNT = 20
# `serve_models` would bind all interfaces, so it gets a loopback socket instead of its port.
REFERENCE_SERVER = """
import socket, umbridge
from aiohttp import web

class Sum(umbridge.Model):
    def get_input_sizes(self, config): return [3]
    def get_output_sizes(self, config): return [1]
    def supports_evaluate(self): return True
    def __call__(self, parameters, config): return [[sum(parameters[0])]]

listener, run_app = socket.create_server(("127.0.0.1", 0)), web.run_app
web.run_app = lambda app, port: run_app(app, sock=listener, print=None)
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
umbridge.serve_models([Sum("forward")])
"""


@contextmanager
def start_server(*arguments: str) -> Iterator[str]:
    """Run Python with `arguments`, and yield the URL at the end of its first line of output."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def fit_study(directory: Path, method: str) -> Path:
    config = {
        "inputs": {"x": {"distribution": "uniform", "low": 0, "high": 1, "count": len(POINT)}},
        "solver": {"python": lambda x: np.sin(3 * x[0]) + x[1] * x[2]},
        "surrogate": {"method": method},
        "sampling": {"max_runs": 40},
    }
    return alwpr_cli.fit(config, directory / f"{method}.h5", quiet=True).path


def post_point(connection: http.client.HTTPConnection) -> None:
    connection.request("POST", "/Evaluate", json.dumps({"name": "forward", "input": [POINT]}).encode())
    assert "output" in json.load(connection.getresponse())


def measure_medians(functions: list[Callable[[], object]], repeat_count: int) -> list[float]:
    """Return the median milliseconds of each function. The calls alternate, so they see the same load."""
    durations: list[list[float]] = [[] for _ in functions]
    for _ in range(WARM_UP_COUNT + repeat_count):
        for function, milliseconds in zip(functions, durations, strict=True):
            start = time.perf_counter()
            function()
            milliseconds.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(milliseconds[WARM_UP_COUNT:]) for milliseconds in durations]


def compare_servers(path: Path, method: str, reference_url: str, request_count: int) -> None:
    predict = partial(open_fitted_study(path).predict, np.array([POINT]))
    with (
        start_server("-m", "alwpr_cli", "serve", str(path), "--port", "0") as url,
        closing(http.client.HTTPConnection(reference_url.removeprefix("http://"))) as reference_connection,
        closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection,
    ):
        clients = {
            "`umbridge`": [
                partial(umbridge.HTTPModel(each, "forward"), [POINT]) for each in (reference_url, url)
            ],
            "keep-alive": [partial(post_point, each) for each in (reference_connection, connection)],
        }
        for client, requests in clients.items():
            reference, total, prediction = measure_medians([*requests, predict], request_count)
            figures = reference, total, prediction, (total - prediction) / reference
            print_row([f"`{method}`", client, *(f"{figure:.2f}" for figure in figures)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=500, help="requests per figure (default: 500)")
    request_count = parser.parse_args().requests
    print_header("Method", "Client", "`umbridge` server, ms", "`uqrun serve`, ms", "Prediction, ms", "Ratio")
    with tempfile.TemporaryDirectory() as directory, start_server("-c", REFERENCE_SERVER) as reference_url:
        for method in METHODS:
            compare_servers(fit_study(Path(directory), method), method, reference_url, request_count)


if __name__ == "__main__":
    main()
