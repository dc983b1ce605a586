"""ONNX Runtime reproduces `FittedStudy.predict` from the exported model."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.api import fit
from alwpr_cli.cli.export import export
from alwpr_cli.errors import UsageError
from alwpr_cli.numerics.kernels import RADIAL_PROFILES
from alwpr_cli.surrogates.alwpr_gp.cells import Hyperplane
from alwpr_cli.surrogates.alwpr_gp.ensemble import Ensemble
from alwpr_cli.surrogates.alwpr_gp.input_domain import InputDomain
from alwpr_cli.surrogates.alwpr_gp.kernel_spec import KernelSpec
from alwpr_cli.surrogates.alwpr_gp.local_gp import LocalGaussianProcess
from alwpr_cli.surrogates.alwpr_gp.tree import Split, list_leaves
from alwpr_cli.workflows.training import open_fitted_study

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from alwpr_cli.export.onnx import graph  # noqa: E402
from alwpr_cli.export.onnx.functions import divide_by_triangular  # noqa: E402
from alwpr_cli.export.onnx.model import build_model  # noqa: E402

TOLERANCE = 1e-6  # of an output's standard deviation
INPUTS = {
    "a": {"distribution": "uniform", "low": 1, "high": 3, "unit": "µm"},
    "fixed": {"distribution": "constant", "value": 7},
    "b": {"distribution": "normal", "mean": 0, "std": 1, "unit": 1},
    "c": {"distribution": "loguniform", "low": 1e-3, "high": 10},
}
BOX_COX_EXPONENTS = [None, -0.5, 0.0, 0.2, 0.6]


def compute_outputs(a, fixed, b, c):
    field = np.exp(np.sin(a * np.arange(1, 4) + b) / 2) + c / 9
    return {
        "y": a**2 * np.exp(np.sin(b)) + np.sqrt(c),
        "u": -field,
        "tiny": 1e-30 * np.sin(a * b),
        "k": fixed,
    }


def fit_table(directory, rows, outputs, inputs=INPUTS, **sections):
    """Fit a study to input `rows` and to the arrays `outputs`, and return its path."""
    table = dict(zip(inputs, rows.T.tolist(), strict=True)) | {k: v.tolist() for k, v in outputs.items()}
    (directory / "runs.json").write_text(json.dumps(table))
    names = [name for name in outputs if not name.startswith("d(")]
    config = {"inputs": inputs, "data": str(directory / "runs.json"), "outputs": names, **sections}
    return fit(config, directory / "study.h5").path


def sample_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.uniform(1, 3, count), np.full(count, 7.0), rng.normal(size=count)
    return np.column_stack([*columns, 10 ** rng.uniform(-3, 1, count)])


@pytest.fixture(scope="module")
def study_path(tmp_path_factory):
    rows = sample_rows(70)
    results = [compute_outputs(*row) for row in rows]
    outputs = {name: np.array([result[name] for result in results]) for name in results[0]}
    outputs["d(y)/d(a)"] = np.where(np.arange(70) < 20, 2 * rows[:, 0] * np.exp(np.sin(rows[:, 2])), None)
    return fit_table(tmp_path_factory.mktemp("onnx"), rows, outputs)


@pytest.fixture(scope="module")
def fitted(study_path):
    return open_fitted_study(study_path)


def create_predictor(fitted):
    """Export `fitted`, and return a function from input rows to the model's outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(build_model(fitted).SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return lambda rows: dict(zip(names, session.run(None, {"inputs": rows}), strict=True))


def assert_predictions_agree(fitted, rows, predict=None):
    actual = (predict or create_predictor(fitted))(rows)
    run_values = fitted.model.layout.split_rows(fitted.model.data.values)
    for name, expected in fitted.predict(rows).items():
        # The relative tolerance is for extrapolations that exceed the output's range by orders of magnitude.
        tolerances = {"atol": TOLERANCE * run_values[name].std(axis=0).min(), "rtol": 1e-9}
        for key, statistic in ((name, "mean"), (f"{name}_std", "std")):
            assert np.isfinite(expected[statistic]).all()
            np.testing.assert_allclose(
                actual[key], expected[statistic], **tolerances, err_msg=key, strict=True
            )


def sample_query_rows(fitted):
    """Return runs, new points of the input distribution, and points far outside it."""
    distant = sample_rows(60, 2) * [3, 1, 4, 1] - [4, 0, 0, 0]
    distant[:20, 3] *= 1e4
    return np.vstack([fitted.study.get_input_rows(fitted.study.runs[:10]), sample_rows(100, 1), distant])


def draw_kernel_spec(rng, data, domain):
    """Return a spec that has each optional part of the model form with probability 1/2."""
    spec = KernelSpec.create_default(data)
    spec = spec.replace_projections(rng.normal(size=(rng.choice([0, 0, 1, 2]), spec.dimension)))
    feature_count = spec.dimension + spec.projection_count
    terms = np.unique(np.vstack([spec.trend_terms, rng.choice([0, 0, 1, 2, 3], (3, spec.dimension))]), axis=0)
    spec = replace(
        spec,
        smoothness=rng.integers(len(RADIAL_PROFILES)),
        trend_terms=terms if rng.integers(2) else spec.trend_terms,
        log_origins=domain.log_origins if rng.integers(2) else spec.log_origins,
    )
    spec = spec.replace_hyperparameter("log_inverse_length_scale", rng.uniform(-1, 0.5, feature_count))
    spec = spec.replace_hyperparameter("log_noise_variance", rng.uniform(-12, -4, 2))
    if rng.integers(2):
        spec = spec.replace_hyperparameter("anova_logit", rng.normal(size=feature_count), True)
    if rng.integers(2):
        spec = spec.replace_hyperparameter("exp_warp_rate", rng.choice([0, -0.3, 0.5], spec.dimension), True)
    if rng.integers(2):
        spec = spec.replace_asinh_warps(rng.random(feature_count) < 0.6, *rng.normal(size=(2, feature_count)))
    if data.pivots is not None and (exponent := rng.choice(BOX_COX_EXPONENTS)) is not None:
        spec = spec.replace_hyperparameter("box_cox_exponent", exponent, True)
    return spec


def draw_tree(rng, leaf, domain, depth):
    """Return a tree of at most `depth` splits, whose leaves are random ensembles on the data of `leaf`."""
    data = leaf.gp.data
    if depth and rng.integers(2):
        plane = Hyperplane(rng.normal(size=data.points.shape[1]), rng.normal())
        children = (draw_tree(rng, leaf, domain, depth - 1) for _ in range(2))
        return Split(plane, *children, rng.uniform(0.05, 1))
    specs = [draw_kernel_spec(rng, data, domain) for _ in range(rng.integers(1, 3))]
    members = [LocalGaussianProcess(spec, data, domain.is_bounded) for spec in specs]
    ensemble = Ensemble(members, np.zeros(len(members)))
    # The prior offsets the leave-one-out errors, so that no member has a negligible weight.
    priors = rng.normal(size=len(members)) - np.log(ensemble.weights)
    return replace(leaf, ensemble=Ensemble(members, priors))


@settings(max_examples=15)  # of about 10 Gaussian processes each
@given(seed=st.integers(0, 2**32))
def test_every_model_form_matches_predict(fitted, seed):
    rng, ((part, model),) = np.random.default_rng(seed), fitted.model.parts.items()
    domain = InputDomain(fitted.model.inputs)
    trees = [draw_tree(rng, list_leaves(tree)[0], domain, 2) for tree in model.posterior.trees]
    estimate = replace(model.error_estimate, variance_scales=rng.uniform(0.5, 4, len(part.names)))
    basis = replace(model.basis, residual=rng.uniform(0, 0.01) * model.basis.scale**2)
    posterior = replace(model.posterior, trees=trees, basis=basis)
    fitted = FittedStudy(
        fitted.study,
        replace(fitted.model, parts={part: replace(model, posterior=posterior, error_estimate=estimate)}),
    )
    assert_predictions_agree(fitted, sample_query_rows(fitted))


def test_bounded_and_noisy_outputs_match_predict(tmp_path):
    rows, rng = sample_rows(90), np.random.default_rng(0)
    a, _, b, _ = rows.T
    outputs = {
        "clipped": np.clip(a + b, 1, 3),
        "flag": 1.0 * (a * b > 1),
        "noisy": a + np.exp(b / 2) * rng.normal(size=90) / 4,
        "hinges": np.maximum(b[:, None] - [0, 1], 0),
    }
    fitted = open_fitted_study(fit_table(tmp_path, rows, outputs))
    assert [(part.is_noisy, bool(part.bounds)) for part in fitted.model.parts] == [
        (False, False), (True, False), (False, True), (False, True)
    ]  # fmt: skip
    assert_predictions_agree(fitted, sample_query_rows(fitted))


def test_fixture_has_derivatives_log_axes_and_transformable_groups(fitted):
    data = [list_leaves(tree)[0].gp.data for tree in fitted.model.list_posteriors()[0].trees]
    assert [group.has_derivatives for group in data] == [True, False, False, False]
    assert [group.values.shape[1] for group in data if group.pivots is not None] == [1, 3]
    assert fitted.model.inputs.scaler.logarithmic.any()
    assert np.isfinite(InputDomain(fitted.model.inputs).log_origins).any()


@pytest.mark.parametrize("row_count", [0, 1, 7_001])
def test_fitted_model_matches_predict_for_any_batch_size(fitted, row_count):
    assert_predictions_agree(fitted, sample_rows(row_count, 3))


def test_fitted_tree_of_step_function_matches_predict(tmp_path):
    rows = np.random.default_rng(0).uniform(1, 3, (120, 1))
    outputs = {"y": np.sin(3 * rows[:, 0]) + 4 * (rows[:, 0] > 2.2) * np.cos(25 * rows[:, 0])}
    fitted = open_fitted_study(fit_table(tmp_path, rows, outputs, {"a": INPUTS["a"]}))
    assert fitted.model.list_posteriors()[0].max_leaf_count > 1
    predict = create_predictor(fitted)
    # A single point leaves every other leaf with an empty tensor.
    for points in (np.linspace(1, 3, 2000)[:, None], np.array([[1.1]])):
        assert_predictions_agree(fitted, points, predict)
    for values in predict(np.array([[np.nan], [1.5]])).values():
        assert np.isnan(values).tolist() == [True, False]


def test_ill_conditioned_triangular_solve_keeps_kriging_variance():
    runs, points = np.random.default_rng(0).uniform(0, 1, (2, 150, 2))
    gram, cross = (np.exp(-cdist(left, runs, "sqeuclidean") / 2) for left in (runs, points))
    upper = cholesky(gram + 1e-14 * np.eye(len(runs)))
    builder = graph.Graph("inputs", len(runs))
    builder.add_output("explained", divide_by_triangular(builder.input, upper).square().sum_columns(), ())
    session = onnxruntime.InferenceSession(builder.get_model().SerializeToString())
    expected = np.sum(solve_triangular(upper, cross.T, trans="T") ** 2, axis=0)
    np.testing.assert_allclose(session.run(None, {"inputs": cross})[0], expected, rtol=1e-14)


def test_invalid_input_gives_nan_in_its_row_only(fitted):
    rows = sample_rows(3)
    rows[0, 0], rows[1, 3] = np.nan, -1.0
    for name, values in create_predictor(fitted)(rows).items():
        assert np.isnan(values[:2]).all() and np.isfinite(values[2]).all(), name


def test_memory_of_large_batch_is_bounded(study_path, tmp_path):
    export(study_path, tmp_path / "model.onnx", surrogate=True)
    # Without chunks, the differences between 60,000 points and the stencil points take 160 MB per tensor.
    script = """if True:
        import sys, numpy, onnxruntime, psutil
        session = onnxruntime.InferenceSession(sys.argv[1])
        initial = psutil.Process().memory_info().rss
        session.run(None, {"inputs": numpy.ones((60_000, 4))})
        print(psutil.Process().memory_info().rss - initial)
    """
    command = [sys.executable, "-c", script, tmp_path / "model.onnx"]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 150e6


def test_command_writes_valid_model_with_metadata(cli, study_path, fitted):
    shutil.copy(study_path, cli.directory)
    cli.run_command("export", "--surrogate", "-o", "model.onnx")
    model = onnx.load(cli.directory / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [output.name for output in model.graph.output][:4] == ["y", "y_std", "u", "u_std"]
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    rows = sample_rows(70)
    run_ranges = [column.pop("run_range") for column in metadata["inputs"]]
    np.testing.assert_allclose(run_ranges, np.transpose([rows.min(axis=0), rows.max(axis=0)]))
    assert metadata["inputs"] == [
        {"name": "a", "unit": "µm", "range": [1, 3]},
        {"name": "fixed", "unit": None, "range": [7, 7]},
        {"name": "b", "unit": "1", "range": [None, None]},
        {"name": "c", "unit": None, "range": [1e-3, 10]},
    ]


def test_changed_units_resume_study_and_are_exported(tmp_path, monkeypatch):
    def fit_with_units(input_unit, output_unit):
        config = {
            "inputs": {
                "R": {"distribution": "uniform", "low": 900, "high": 1100, "unit": input_unit},
                "C": {"distribution": "scipy.uniform", "loc": 8e-8, "scale": 4e-8, "unit": "F"},
            },
            "solver": {"command": "echo {{ 1 / (R * C) }}", "keep": "failed"},
            "outputs": {"fc": {"file": "stdout", "unit": output_unit}},
            "sampling": {"max_runs": 8},
        }
        return fit(config, "study.h5")

    monkeypatch.chdir(tmp_path)
    expected = fit_with_units(None, "kHz").predict([[950, 1e-7], [1050, 1e-7]])["fc"]["mean"]
    study = fit_with_units("ohm", "Hz")
    assert len(study.runs()["fc"]) == 8
    export(study.path, Path("model.onnx"), surrogate=True)

    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    exec(re.search(r"```python\n([^`]*onnxruntime[^`]*)```", manual)[1], namespace := {})
    assert namespace["fc"] == pytest.approx(expected, rel=1e-7)
    assert [column["unit"] for column in namespace["columns"]] == ["ohm", "F"]
    assert json.loads(namespace["metadata"]["outputs"]) == [{"name": "fc", "unit": "Hz"}]


def test_invalid_options_name_remedy(study_path, tmp_path):
    export_surrogate = partial(export, study_path, surrogate=True)
    with pytest.raises(UsageError, match=r"-o model\.onnx"):
        export_surrogate()
    with pytest.raises(UsageError, match=r"End the name in \.onnx"):
        export_surrogate(tmp_path / "model.csv")
    with pytest.raises(UsageError, match="Give one"):
        export_surrogate(tmp_path / "model.onnx", pending=True)


def test_missing_library_names_installation_command(study_path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UsageError, match="pip install onnx"):
        export(study_path, tmp_path / "model.onnx", surrogate=True)


def test_model_past_size_limit_is_refused(study_path, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "MAX_CONSTANT_BYTE_COUNT", 10_000)
    with pytest.raises(UsageError, match=r"limit of an ONNX file.*uqrun serve"):
        export(study_path, tmp_path / "model.onnx", surrogate=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("names", "method", "message"),
    [
        (["y"], "bmars", r"uses bmars\. Set 'surrogate: \{method: alwpr-gp\}'"),
        (["y", "y_std"], "alwpr-gp", "the output 'y_std' has the name of another tensor"),
    ],
)
def test_unsupported_study_is_refused(tmp_path, names, method, message):
    rows = np.linspace(1, 3, 6)[:, None]
    outputs = dict.fromkeys(names, rows[:, 0] ** 2)
    path = fit_table(tmp_path, rows, outputs, {"a": INPUTS["a"]}, surrogate={"method": method})
    with pytest.raises(UsageError, match=message):
        export(path, tmp_path / "model.onnx", surrogate=True)
