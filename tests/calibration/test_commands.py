import math

import h5py
import numpy as np
import pytest

from alwpr_cli import fit, open_study
from alwpr_cli.errors import UsageError


def test_calculix_example_recovers_the_synthetic_parameters(cli, require_program):
    require_program("ccx")
    cli.run_command("init", "calibration")
    assert "Reached the tolerance" in cli.run_command("fit", "cantilever.yaml").stdout
    assert (
        "is not overwritten" in cli.run_command("stats", "-o", "synthetic_deflections.csv", status=2).stderr
    )
    (cli.directory / "synthetic_deflections.csv").unlink()
    results = cli.run_json_command("stats", "--posterior", "-o", "samples.csv")
    samples = np.genfromtxt(cli.directory / "samples.csv", delimiter=",", names=True)
    assert "samples" not in results and samples.dtype.names == ("E", "fixity")
    for name, expected in (("E", 68500), ("fixity", 0.55)):
        posterior = results["posterior"][name]
        assert posterior["quantiles"]["0.025"] < expected < posterior["quantiles"]["0.975"] < 1.1 * expected
        assert samples[name].mean() == pytest.approx(posterior["mean"])


@pytest.fixture
def config(tmp_path):
    """A study of imported runs of y = exp(a / 4)."""
    scores = np.linspace(-3, 3, 12)
    np.savetxt(
        tmp_path / "runs.csv", np.c_[scores, np.exp(scores / 4)], delimiter=",", header="a,y", comments=""
    )
    return {
        "inputs": {"a": {"distribution": "normal", "mean": 0, "std": 1}},
        "outputs": ["y"],
        "derived": {"z": "4 * log(y)"},
        "data": str(tmp_path / "runs.csv"),
    }


def test_finished_study_is_calibrated_and_takes_new_measurements_at_the_next_fit(config, tmp_path):
    path, table = tmp_path / "study.h5", tmp_path / "lab.csv"
    with pytest.raises(UsageError, match="has no measurements"):
        fit(config, path).statistics(posterior=True)
    config["calibrate"] = {"measurements": str(table), "noise": 0.5}
    table.write_text("z\n1\n")
    assert "surrogate_error" in fit(config, path).status()["diagnostics"]
    table.write_text("z[3]\n1\n")
    with pytest.raises(UsageError, match="'z' is a single number"):
        fit(config, path)
    table.write_text("Z (mm)\n-1.5\n")
    for measured, study in ((1, open_study(path)), (-1.5, fit(config, path))):
        posterior = study.statistics(posterior=True)["posterior"]["a"]
        assert (posterior["mean"], posterior["std"]) == pytest.approx(
            (0.8 * measured, math.sqrt(0.2)), abs=0.02
        )
        assert study.status()["runs"]["done"] == 12


def test_report_and_inference_data(calibrate, cli):
    study = calibrate("a", lambda a: {"y": a}, "y\n0.2\n0.5\n", 8, calibrate={"noise": 0.01})
    study.report(cli.directory / "page.html", exceed="y>0.35")
    page = (cli.directory / "page.html").read_text()
    assert (
        "No input within the prior explains" in page and "Measurements against the calibrated model" in page
    )
    cli.run_command("stats", "--posterior", "-o", "samples.nc")
    with h5py.File(cli.directory / "samples.nc") as file:
        variable = file["posterior/a"]
        assert [dimension[0].name for dimension in variable.dims] == ["/posterior/chain", "/posterior/draw"]
        assert np.median(variable) == pytest.approx(0.35, abs=0.005)


def test_resumed_fit_selects_the_same_runs(config, cli):
    cli.write_file("model.py", "def solve(a):\n    return {'y': a + a**3 / (1 + a * a)}\n")
    del config["data"], config["derived"]
    config["solver"] = {"python": f"{cli.directory / 'model.py'}:solve"}
    config["calibrate"] = {"measurements": str(cli.write_file("lab.csv", "y\n1.5\n")), "noise": 0.05}

    def fit_runs(name, max_runs):
        sampling = {"max_runs": max_runs, "initial": 5, "batch": 2}
        return fit(config | {"sampling": sampling}, cli.directory / name).runs()["a"]

    fit_runs("resumed.h5", 7)
    runs = fit_runs("resumed.h5", 11)
    assert np.array_equal(runs, fit_runs("direct.h5", 11))
    assert np.sum(np.abs(runs[5:] - 1) < 0.15) >= 4
