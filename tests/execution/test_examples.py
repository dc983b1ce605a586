import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

from alwpr_cli.config import load_config
from alwpr_cli.core.runs import Task
from alwpr_cli.errors import UsageError
from alwpr_cli.execution.solvers import make_solver


def compute_mean_and_std(mean, mean_square):
    return mean, math.sqrt(mean_square - mean**2)


# For a lognormal x with std / mean = 0.05, E[1/x] = 1.0025 / mean and E[1/x²] = 1.0025³ / mean².
CUTOFF = compute_mean_and_std(
    1.0025e-3 * math.log(1.5) / 4e-8 / math.tau, 1.0025**3 * 1e-6 / 9.6e-15 / math.tau**2
)
STRETCH = compute_mean_and_std(1e5 * 1.0025 / 210e3, 1.01e10 * 1.0025**3 / 210e3**2)


def fit_moments(cli, config):
    cli.run_command("fit", config)
    (output,) = cli.run_json_command("stats", "--moments")["outputs"].values()
    return output["mean"], output["std"]


def test_default_example_fits_and_init_does_not_overwrite(cli):
    cli.run_command("init")
    assert fit_moments(cli, "config.yaml") == pytest.approx((3.5, math.sqrt(13.8446)), rel=0.03)
    cli.write_file("model.py", "mine")
    (cli.directory / "config.yaml").unlink()
    assert "already has model.py" in cli.run_command("init", status=2).stderr
    assert (cli.directory / "model.py").read_text() == "mine" and not (cli.directory / "config.yaml").exists()


def test_init_lists_examples_and_suggests_nearest_name(cli):
    listed = {line.split()[0] for line in cli.run_command("init", "--list").stdout.splitlines()}
    assert {"python", "ngspice", "calculix", "dakota", "horn_freefem", "elliptic"} <= listed
    assert "Did you mean 'ngspice'?" in cli.run_command("init", "ngspcie", status=2).stderr


def test_tutorial_matches_closed_form_moments(cli, require_program, configs):
    require_program("ngspice")
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
    deck, config = (re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("spice", "yaml"))
    assert len(config.splitlines()) < 20
    shipped = configs / "examples/ngspice"
    assert deck == (shipped / "rc.cir").read_text()
    cli.write_file("rc.cir", deck)
    assert (
        load_config(cli.write_file("rc.yaml", config)).to_json_data()
        == load_config(shipped / "rc.yaml").to_json_data()
    )
    assert fit_moments(cli, "rc.yaml") == pytest.approx(CUTOFF, rel=1e-3)


def test_calculix_example_matches_closed_form_moments(cli, require_program):
    require_program("ccx")
    cli.run_command("init", "calculix")
    assert fit_moments(cli, "bar.yaml") == pytest.approx(STRETCH, rel=1e-3)


def test_dakota_example_matches_closed_form_mean(cli):
    cli.run_command("init", "dakota")
    assert fit_moments(cli, "rosenbrock.yaml")[0] == pytest.approx(1367 / 3, rel=1e-3)


def test_freefem_example_matches_horn_plugin(cli, factory, require_program, configs):
    require_program("FreeFem++-nw")
    cli.run_command("init", "horn_freefem")
    paths = [configs / "horn.yaml", configs / "horn_freefem.yaml", cli.directory / "horn_freefem.yaml"]
    factory.solvers = [
        make_solver(load_config(path), factory.runs_directory / str(n)) for n, path in enumerate(paths)
    ]
    for number, xi in enumerate([[0.0, 1e-7, 1.0, 0.5], [0.9, 0.3, 0.123456789012, 0.7]], 1):
        embedded, *external = (s.run(Task(number, {"xi": np.array(xi)})).values["p"] for s in factory.solvers)
        assert np.abs(external - embedded).max() < 1e-9


def test_missing_freefem_error_names_debian_package(tmp_path, configs, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(UsageError, match=r"sudo apt install freefem\+\+"):
        make_solver(load_config(configs / "horn_freefem.yaml"), tmp_path)


def test_sizing_example_matches_beam_theory(cli, require_program):
    require_program("ccx")
    cli.run_command("init", "calculix-sizing")
    cli.run_command("fit", "tube.yaml", "--set", "sampling={max_runs: 30, batch: 9}")
    optimum = cli.run_json_command("stats", "--optimum")["optimum"]
    radius, wall = optimum["design"].values()
    assert wall == 2 and optimum["feasible"]
    assert optimum["objective"] == pytest.approx(
        7.85e-3 * np.pi * (radius**2 - (radius - wall) ** 2), rel=2e-3
    )
    # The 95% quantile of load / wall is 1.278 times its nominal value. Four elements are 2% too stiff.
    deflection = 1.278e12 / (3 * 210e3 * np.pi / 4 * (radius**4 - (radius - wall) ** 4))
    assert deflection == pytest.approx(15, rel=0.04)
