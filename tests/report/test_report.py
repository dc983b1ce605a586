"""The page: its order, its numbers and its figures."""

import base64
import html
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from alwpr_cli import api
from alwpr_cli.analysis.estimate import Estimate
from alwpr_cli.analysis.statistics import StatisticsRequest
from alwpr_cli.errors import UsageError
from alwpr_cli.report import response_plots, statistics_plots
from alwpr_cli.report.accuracy_plots import plot_single_run
from alwpr_cli.report.blocks import Finding, Table, format_estimate, format_probability
from alwpr_cli.report.distribution_topic import DefaultQuestionTopic
from alwpr_cli.report.event_topic import EventTopic
from alwpr_cli.report.images import render_tiles
from alwpr_cli.report.page import compute_report_data
from alwpr_cli.report.plot_style import abridge_text, create_panels
from alwpr_cli.workflows.training import open_fitted_study

MODEL = """
import numpy as np

def f(a, b=1.0):
    if a > 0.93:
        raise ValueError("<script>alert(1)</script>")
    return {"_cost in $ <b> per $": a * b, "wave": np.sin(a + b * np.linspace(0, 1, 9)), "fixed": 2.0}
"""
INPUT_A = "  a: {distribution: uniform, low: 0, high: 1, unit: '$\\frac{$ <i>'}\n"
INPUT_B = "  b: {distribution: loguniform, low: 0.1, high: 3}\n"
NORMAL = {"distribution": "normal", "mean": 0, "std": 1}


def fit_study(directory, inputs, extra_settings=""):
    (directory / "model.py").write_text(MODEL)
    settings = "solver: {python: 'model.py:f'}\nsampling: {max_runs: 32, initial: 16, batch: 8}\n"
    (directory / "config.yaml").write_text(f"inputs:\n{inputs}{settings}{extra_settings}")
    return api.fit(directory / "config.yaml", directory / "config.h5", quiet=True)


def compute_data(study, entries=(), **request):
    return compute_report_data(
        open_fitted_study(study.path), study.path, StatisticsRequest(**request), entries
    )


def read_text(path):
    return html.unescape(re.sub(r"<[^>]*>", " ", path.read_text()))


@pytest.fixture(scope="module")
def linear_study(tmp_path_factory):
    """y = 2 a + b and v(t) = t a, for standard normal a, b and c."""

    def solve(a, b, c):
        times = np.linspace(0, 2, 11 + int(c > 0))
        return {"y": 2 * a + b, "t": times, "v": times * a}

    config = {
        "inputs": {"a": NORMAL | {"unit": "kN"}, "b": NORMAL, "c": NORMAL},
        "solver": {"python": solve},
        "outputs": {"y": {"unit": "mm"}, "t": {"unit": "s"}, "v": {"over": "t", "unit": "V"}},
        "derived": {"last": "at(v, 2)"},
        "sampling": {"max_runs": 32, "initial": 16, "batch": 8, "exceed": "y > 7"},
    }
    return api.fit(config, tmp_path_factory.mktemp("linear") / "linear.h5", quiet=True)


@pytest.fixture(scope="module")
def linear_data(linear_study):
    return compute_data(linear_study)


def test_page_is_self_contained_opens_with_the_answer_and_escapes_text(cli, tmp_path):
    fit_study(tmp_path, INPUT_A + INPUT_B)
    cli.run_command("validate", "config.yaml", "--runs", "8")
    options = ["--figures", "figures", "--figure-format", "svg", "--entry", "wave[8]"]
    cli.run_command("report", *options, "--exceed", "wave[8] < 0", "--title", "<u>Cost</u> & risk")
    page, text = (tmp_path / "report.html").read_text(), read_text(tmp_path / "report.html")
    expected_order = [
        *("<u>Cost</u> & risk", "probability of wave[8] < 0?", "95% interval", "What drives the answer"),
        *(
            "Why to trust it",
            "Used all 32 runs",
            "<script>alert",
            "independent runs",
            "model.py:f",
            "Version",
        ),
    ]
    positions = [text.index(part) for part in expected_order]
    assert positions == sorted(positions)
    assert not re.search("<(script|b|i|u)>", page)
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(
        base64.b64decode(source.removeprefix("data:image/png;base64,"))[1:4] == b"PNG" for source in sources
    )
    figures = {path.stem: html.unescape(path.read_text()) for path in (tmp_path / "figures").glob("*.svg")}
    assert len(figures) == page.count("<figure>")
    assert "_cost in" in figures["convergence"] and "a ($\\frac{$ <i>)" in figures["limit-states"]


def test_question_comes_from_the_study_and_its_answer_equals_stats(linear_study, linear_data):
    assert [*EventTopic().get_questions(linear_data)] == ["What is the probability of y > 7 mm?"]
    (finding,) = EventTopic().get_findings(linear_data)
    expected = Estimate.from_results(linear_study.statistics(exceed="y > 7"), "exceed", "y > 7")
    assert finding.value == format_probability(expected) and "y is in mm" in finding.note
    assert float(finding.value.text) == pytest.approx(stats.norm.sf(7 / 5**0.5), rel=0.05)


def test_table_ranks_tolerances_and_gives_the_failure_point(linear_data):
    table = next(block for block in EventTopic().describe_drivers(linear_data) if isinstance(block, Table))
    assert [row[0] for row in table.rows] == ["a (kN)", "b", "c"]
    assert [float(row[2]) for row in table.rows] == pytest.approx([2.8, 1.4, 0], abs=0.05)


def test_limit_state_and_threshold_are_drawn_where_they_are(linear_data):
    (plot,) = response_plots.plot_limit_states(linear_data)
    panel = plot.figure.axes[0]
    contours = [c for c in panel.collections if [*getattr(c, "levels", ())] == [0]]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("a (kN)", "b")
    assert contours[0].get_paths()[0].vertices @ [2, 1] == pytest.approx(7, abs=0.05)
    (plot,) = statistics_plots.plot_densities(linear_data)
    panel = plot.figure.axes[0]
    assert (
        panel.get_xlabel() == "y (mm)"
        and [*panel.lines[-1].get_xdata()] == [7, 7]
        and panel.get_xlim()[1] > 7
    )


def test_impossible_event_has_no_limit_state(linear_study):
    data = compute_data(linear_study, exceed=["y > 1e9"], outputs=["y"])
    assert not [*EventTopic().describe_drivers(data)]


def test_probability_is_plotted_against_runs(linear_data):
    (plot,) = EventTopic().describe_evidence(linear_data)
    run_counts, probabilities = plot.figure.axes[0].lines[0].get_data()
    assert run_counts[-1] == 32 and probabilities[-1] == pytest.approx(
        linear_data.statistics["exceed"]["y > 7"]
    )


def test_waveform_has_quantile_bands_by_time(linear_data):
    (plot,) = statistics_plots.plot_vector_distributions(linear_data)
    panel = plot.figure.axes[0]
    times, values = panel.collections[1].get_paths()[0].vertices.T
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("t (s)", "v (V)")
    assert np.abs(values) == pytest.approx(1.645 * times, abs=0.02)
    assert linear_data.format_label(linear_data.select_entry("v")[0]) == "v at t = 2 s (V)"


def test_quantity_that_may_not_exist_has_no_density(linear_study):
    names = ["root", "last"]
    data = compute_data(linear_study, names, overrides=["derived.root=sqrt(y)"], outputs=names)
    assert [*data.distributions] == ["last"] and data.format_label("last") == "last (V)"
    assert data.statistics["outputs"]["root"]["undefined_probability"] == pytest.approx(0.5, abs=0.01)


def test_yield_is_given_by_specification_under_changed_inputs(linear_study, tmp_path):
    overrides = ["specs.small=y < 4", "specs.settled=last < 2", "inputs.a.std=0.5"]
    text = read_text(linear_study.report(tmp_path / "page.html", overrides=overrides, outputs="last"))
    yields = [
        float(re.search(rf"{condition}\s+([\d.]+)%", text)[1]) for condition in ("y < 4 mm", "last < 2 V")
    ]
    assert yields == pytest.approx(100 * stats.norm.cdf([4 / 2**0.5, 2]), abs=0.1)
    assert "all the specifications on small and settled?" in text and "inputs.a.std=0.5" in text


def test_choices_are_named_and_a_yes_no_output_is_a_probability(tmp_path):
    def solve(metal, layers, x):
        return {
            "leaks": float(x > 0.7),
            "mass": {"tin": 1, "$lead$": 2, "zinc": 4}[metal] + layers / 2 + x / 10,
        }

    inputs = {
        "metal": {"distribution": "choice", "values": ["tin", "$lead$", "zinc"]},
        "layers": {"distribution": "integer", "low": 1, "high": 4},
        "x": {"distribution": "uniform", "low": 0, "high": 1},
    }
    config = {"inputs": inputs, "solver": {"python": solve}, "sampling": {"max_runs": 40, "initial": 40}}
    data = compute_data(api.fit(config, tmp_path / "study.h5", quiet=True))
    leaks, mass = DefaultQuestionTopic().get_findings(data)
    assert isinstance(leaks, Finding) and leaks.label == "P(leaks = 1)" and mass.label == "Mean of mass"
    assert float(leaks.value.text) == pytest.approx(0.3, abs=0.06)
    assert data.distributions["leaks"]["pdf"]["point_masses"]["x"].tolist() == [0, 1]
    (plot,) = response_plots.plot_responses(data)
    panel = plot.figure.axes[1]
    assert [label.get_text() for label in panel.get_xticklabels()] == ["tin", "$lead$", "zinc"]
    assert [label.get_text() for label in panel.get_yticklabels()] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("inputs", "extra_settings", "expected_title"),
    [
        (INPUT_A, "surrogate: {method: bmars, steps: 2000}", "Responses"),
        (INPUT_A + INPUT_B, "surrogate: {method: alwpr}\ncorrelations: [[a, b, 0.5]]", "Shapley effects"),
    ],
    ids=["bmars with one input", "alwpr with correlated inputs"],
)
def test_page_adapts_to_method_and_inputs(tmp_path, inputs, extra_settings, expected_title):
    study = fit_study(tmp_path, inputs, extra_settings)
    text = read_text(
        study.report(tmp_path / "report.html", covariance=True, quantiles=0.5, outputs="wave[3]")
    )
    assert expected_title in text and "Sobol" not in text
    assert (
        "What is the distribution of wave[3]?" in text and "50% quantile" in text and "Correlations" in text
    )


def test_planar_output_is_drawn_on_its_mesh(configs, tmp_path):
    overrides = ["sampling.max_runs=12", "sampling.initial=12"]
    data = compute_data(
        api.fit(configs / "elliptic.yaml", tmp_path / "study.h5", overrides=overrides, quiet=True)
    )
    plots = (*statistics_plots.plot_vector_distributions(data), *plot_single_run(data))
    titles = [panel.get_title() for plot in plots for panel in plot.figure.axes]
    assert titles == ["mean of u", "std of u", "predicted", "solver", "predicted - solver"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "linear.h5"}, "End its name in .html"),
        ({"figure_format": "gif"}, "not 'gif'"),
        ({"entries": "v", "outputs": "y"}, "it is a vector"),
        ({"exceed": "z > 1"}, "'z'"),
    ],
)
def test_bad_options_write_nothing(linear_study, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        linear_study.report(**options)
    assert not [*tmp_path.iterdir()]


def test_each_panel_becomes_a_tile_that_holds_its_labels():
    figure, panels = create_panels(4)
    for panel in panels:
        panel.set(ylim=(-12345, 0), xlabel=abridge_text("x" * 500), ylabel="y", title="title")
    assert len(render_tiles(figure)) == 4
    boxes = [panel.get_tightbbox() for panel in panels]
    assert all(box.count_overlaps(boxes) == 1 and figure.bbox.contains(*box.p0) for box in boxes)
    figure, _ = create_panels(2)
    figure.suptitle("This spans both panels")
    assert len(render_tiles(figure)) == 1


@given(st.floats(-1e12, 1e12), st.floats(1e-5, 10), st.floats(1e-12, 1))
def test_rounding_is_small_beside_the_interval(value, relative_width, min_width):
    width = max(relative_width * abs(value), min_width)
    formatted = format_estimate(Estimate(value, value - width, value + width))
    numbers = [float(formatted.text), *map(float, formatted.interval.split(" to "))]
    assert numbers == pytest.approx([value, value - width, value + width], abs=0.1 * width)


@pytest.mark.parametrize(
    ("estimate", "unit", "expected"),
    [
        ((2.341e-5, 1.9e-5, 3.1e-5), "", ("2.34e-5", "1.90e-5 to 3.10e-5")),
        ((0.9999987, 0.9999981, 0.9999991), "%", ("99.999870%", "99.999810 to 99.999910%")),
        ((np.nan,) * 3, "%", ("undefined", "")),
        ((0, 0, 0.036), "", ("0", "0 to 0.0360")),
    ],
)
def test_probability_keeps_its_informative_digits(estimate, unit, expected):
    value = format_probability(Estimate(*estimate), unit)
    assert (value.text, value.interval) == expected
