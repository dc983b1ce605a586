import csv
import json

import h5py
import numpy as np
import pytest

from alwpr_cli import api
from alwpr_cli.cli.stats_text import format_statistics
from alwpr_cli.errors import UsageError
from alwpr_cli.export.statistics_table import write_statistics


def read_csv_rows(path):
    with path.open() as file:
        return {row["output"]: row for row in csv.DictReader(file)}


def test_json_has_scalars_lists_and_nulls(cli, linear_study):
    results = cli.run_json_command("stats", linear_study.path, "--moments", "--sobol", "-o", "all.json")
    y, u, weight = results["outputs"].values()
    assert results["runs"] == {"done": 40, "failed": 0}
    assert y["mean_interval"] == pytest.approx([1, 1], abs=1e-3)
    assert u["mean"] == pytest.approx([0, 1, 1], abs=1e-3)
    assert np.shape(u["mean_interval"]) == (2, 3)
    assert weight["sobol_first"] == {"a": None, "b": None, "c": None}
    assert json.loads((cli.directory / "all.json").read_text()) == results


def test_results_are_independent_of_thread_count(cli, linear_study, monkeypatch):
    stdout_texts = set()
    for thread_count in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        stdout_texts.add(
            cli.run_command(
                "stats",
                linear_study.path,
                "--moments",
                "--quantiles",
                "0.05, 0.95",
                "--json",
                is_isolated=True,
            ).stdout
        )
    assert len(stdout_texts) == 1


def test_text_has_a_table_per_statistic(linear_results):
    text = "\n".join(format_statistics(linear_results))
    assert "nan" not in text
    for line in (
        "Sobol indices of u, aggregated over its entries",
        "Sobol indices of weight: undefined, since it is constant.",
        "u>3 in any entry",
        "u[2]>3, the likeliest",
        "Density of y",
        "Correlation",
    ):
        assert line in text


def test_long_vector_is_abridged_with_its_extremes(fit_from_data):
    profile = np.exp(-(((np.arange(4000) - 1234) / 50) ** 2))
    study = fit_from_data(
        lambda x: np.outer(x, profile), 8, {"x": {"distribution": "uniform", "low": 0, "high": 1}}
    )
    lines = format_statistics(study.statistics())
    assert len(lines) < 20
    assert any(line.split()[:1] == ["y[1234]"] for line in lines)


def test_csv_and_hdf5_contain_every_entry(linear_study, tmp_path):
    results = linear_study.statistics(moments=True, sobol=True, outputs=["y", "u"])
    write_statistics(tmp_path / "a.csv", results)
    write_statistics(tmp_path / "a.h5", results)
    rows, u = read_csv_rows(tmp_path / "a.csv"), results["outputs"]["u"]
    assert list(rows) == ["y", "u[0]", "u[1]", "u[2]", "u"]
    assert float(rows["u[2]"]["variance_high"]) == u["variance_interval"][1, 2]
    assert float(rows["u"]["sobol_total_aggregate(b)"]) == u["sobol_total_aggregate"]["b"]
    assert rows["u[0]"]["skewness"] == ""
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["outputs/u/mean_interval"], u["mean_interval"])


def test_covariance_and_densities_need_separate_csv_files(cli, linear_study, linear_results):
    write_statistics(cli.directory / "c.csv", linear_results)
    assert float(read_csv_rows(cli.directory / "c.csv")["y"]["u[2]"]) == pytest.approx(0.5, abs=1e-3)
    write_statistics(cli.directory / "d.csv", linear_study.statistics(pdf=True, outputs="u[1]"))
    x, density = np.loadtxt(cli.directory / "d.csv", delimiter=",", skiprows=1, usecols=(1, 2)).T
    assert density == pytest.approx(np.exp(-((x - 1) ** 2) / 2) / np.sqrt(2 * np.pi), abs=0.01)
    assert (
        "alone"
        in cli.run_command("stats", linear_study.path, "--pdf", "--moments", "-o", "e.csv", status=2).stderr
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "wieght"}, "Did you mean 'weight'"),
        ({"outputs": "u[3]"}, r"u\[0\] to u\[2\]"),
        ({"exceed": "y[0]>1"}, "single number"),
        ({"exceed": "y"}, "in quotes"),
        ({"quantiles": 95.0}, "0.95 for 95%"),
    ],
)
def test_invalid_request_error_gives_remedy(linear_study, options, message):
    with pytest.raises(UsageError, match=message):
        linear_study.statistics(**options)


def test_failure_count_and_probability_are_reported(cli):
    cli.write_file("model.py", "def f(a, b):\n    assert a < 0.8\n    return a + b\n")
    cli.write_file(
        "model.yaml",
        """
        inputs:
          a: {distribution: uniform, low: 0, high: 1}
          b: {distribution: uniform, low: 0, high: 1}
        solver: {python: "model.py:f"}
        sampling: {max_runs: 60, initial: 40}
        """,
    )
    results = api.fit(cli.directory / "model.yaml", cli.directory / "study.h5", quiet=True).statistics()
    assert results["runs"]["failed"] == 60 - results["runs"]["done"] >= 6
    assert results["failed_probability"] == pytest.approx(0.2, abs=0.05)
    assert "% of the input probability" in cli.run_command("stats", "study.h5").stdout
