import pytest

MODEL = """
import math, os, pathlib, time

HERE = pathlib.Path(__file__).parent

def f(a, b):
    with open(HERE / "calls.log", "a") as log:
        log.write(f"{a!r} {b!r}\\n")
    time.sleep(float(os.environ.get("MODEL_SECONDS", 0)))
    if a > float(os.environ.get("MODEL_FAILS_ABOVE", 9)):
        raise RuntimeError("diverged")
    return {"y": math.sin(3 * a) + b * b, "u": [a, a * b, 1.0]}
"""

CONFIG = """
inputs:
  a: {distribution: uniform, low: 0, high: 1}
  b: {distribution: normal, mean: 1, std: 0.2}
solver: {python: "model.py:f"}
sampling: {max_runs: 24, initial: 8, batch: 4}
"""


@pytest.fixture
def project(cli):
    """A CliRunner with a small Python solver, in c.yaml, that logs its calls."""
    cli.write_file("model.py", MODEL)
    cli.write_file("c.yaml", CONFIG)
    log = cli.write_file("calls.log", "")
    cli.read_calls = lambda: log.read_text().splitlines()
    cli.edit_file = lambda name, old, new: cli.write_file(
        name, (cli.directory / name).read_text().replace(old, new)
    )
    return cli
