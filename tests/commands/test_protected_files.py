"""No command overwrites a file that the config names, or a table of results."""

import shutil
from pathlib import Path

import pytest

import alwpr_cli
from alwpr_cli.cli.ask import ask
from alwpr_cli.cli.export import export
from alwpr_cli.cli.predict import predict
from alwpr_cli.cli.report import report
from alwpr_cli.cli.slurm import slurm
from alwpr_cli.cli.solve import solve
from alwpr_cli.cli.stats import stats
from alwpr_cli.errors import UsageError

CONFIG = """
inputs:
  x: {distribution: uniform, low: 0, high: 1}
  e: {distribution: empirical, file: sample.csv}
solver:
  command: sh sim.sh {{ x }} {{ e }} {{ config_folder }}
  templates: [{source: template.json, target: deck}]
  files: [assets]
  links: [mesh]
outputs: {y: {file: stdout}}
data: earlier.csv
sampling: {max_runs: 4, initial: 5}
surrogate: {method: alwpr}
"""
FILES = {
    "c.yaml": CONFIG,
    "sim.sh": 'cat "$3/observed.csv" >&2; echo $1',
    "sample.csv": "e\n" + "".join(f"{value}\n" for value in range(20)),
    "earlier.csv": "x,e,y\n0.5,2,0.5\n",
    "template.json": "{{ x }}",
    "observed.csv": "1",
    "assets/page.html": "1",
    "assets/convergence.png": "1",
    "mesh/part/nodes.csv": "1",
    "points.csv": "x,e\n0.25,2\n",
}
CONFIG_PATH, STUDY_PATH, POINTS_PATH = Path("case/c.yaml"), Path("c.h5"), Path("case/points.csv")
COMMANDS = {
    "solve": lambda output: solve(CONFIG_PATH, POINTS_PATH, output),
    "ask": lambda output: ask(CONFIG_PATH, output=output),
    "stats": lambda output: stats(STUDY_PATH, output=output),
    "predict": lambda output: predict(STUDY_PATH, POINTS_PATH, output),
    "export": lambda output: export(STUDY_PATH, output),
}


@pytest.fixture(scope="module")
def fitted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fitted")
    for name, text in FILES.items():
        (directory / "case" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "case" / name).write_text(text)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        alwpr_cli.fit(CONFIG_PATH, quiet=True)
    return directory


@pytest.fixture(autouse=True)
def working_directory(fitted_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted_directory, tmp_path / "copy", symlinks=True))


def assert_refused(command, output):
    content = Path(output).read_bytes()
    with pytest.raises(UsageError, match="not overwritten"):
        command(Path(output))
    assert Path(output).read_bytes() == content


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_named_and_observed_files_are_refused(command):
    for name in ("earlier.csv", "sample.csv", "template.json", "observed.csv", "mesh/part/nodes.csv"):
        assert_refused(command, f"case/{name}")
    Path("symbolic.csv").symlink_to(CONFIG_PATH)
    Path("hard.csv").hardlink_to("case/sim.sh")
    assert_refused(command, "symbolic.csv")
    assert_refused(command, "hard.csv")


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_earlier_result_is_replaced(command):
    command(Path("result.csv"))
    inode = Path("result.csv").stat().st_ino
    command(Path("result.csv"))
    assert Path("result.csv").stat().st_ino != inode


def test_report_and_slurm_refuse_named_files():
    assert_refused(lambda output: report(STUDY_PATH, output), "case/assets/page.html")
    assert_refused(lambda output: report(STUDY_PATH, figures=output.parent), "case/assets/convergence.png")
    slurm(CONFIG_PATH, output=Path("case/assets/job.sbatch"))
    assert_refused(lambda output: slurm(CONFIG_PATH, output=output), "case/assets/job.sbatch")


def test_version_1_study_finds_files_in_its_own_directory():
    directory = Path(shutil.copytree(Path(__file__).parents[1] / "study/version-1/command", "released"))
    [study_path], [data_path] = directory.glob("*.h5"), directory.glob("*.csv")
    assert_refused(lambda output: export(study_path, output), data_path)


def test_solve_without_study_refuses_observed_file():
    STUDY_PATH.unlink()
    assert_refused(COMMANDS["solve"], "case/observed.csv")


def test_moved_study_finds_files_in_its_own_and_the_current_directory(monkeypatch):
    moved = STUDY_PATH.rename("case/c.h5")
    assert_refused(lambda output: export(moved, output), "case/earlier.csv")
    moved = moved.rename("../c.h5").resolve()
    monkeypatch.chdir("case")
    assert_refused(lambda output: export(moved, output), "earlier.csv")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.csv", "x,e,y\n0.5,2,7\n"),
        ("p.csv", "x,e\n0.5,2,7\n"),
        ("p.csv", "x;e;y\n0,5;2;7\n"),
        ("p.json", '{"inputs": {"x": [0.5], "e": [2]}, "outputs": {"y": [7]}}'),
    ],
)
def test_point_table_with_results_is_refused(name, content):
    Path(name).write_text(content)
    assert_refused(COMMANDS["ask"], name)
    assert_refused(lambda output: export(STUDY_PATH, output, pending=True), name)
