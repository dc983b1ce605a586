import subprocess
import sys

import pytest

from alwpr_cli.config import load_config, parse_config
from alwpr_cli.errors import UsageError
from alwpr_cli.inputs import InputDistribution, read_samples

VALID_CONFIG = """\
inputs:
  R: {distribution: normal, mean: 1000, std: 50}
  C: {distribution: uniform, low: 8e-8, high: 1.2e-7}
  w: {distribution: beta, alpha: 2, beta: 5, count: 3}
solver: {python: "model.py:f"}
sampling:
  max_runs: 40
"""


def load_and_validate(cli, text, *overrides):
    config = load_config(cli.write_file("c.yaml", text), overrides)
    InputDistribution(config, read_samples(config)).validate_distributions()
    return config


def test_vector_columns_are_numbered_and_exponent_notation_is_parsed(cli):
    config = load_and_validate(cli, VALID_CONFIG)
    assert config.columns == ["R", "C", "w1", "w2", "w3"]
    assert config.inputs["C"].low == 8e-8


@pytest.mark.parametrize("name", ["y", "n", "on", "no", "true", "null"])
def test_yaml_1_1_words_are_ordinary_input_names(cli, name):
    assert load_and_validate(cli, VALID_CONFIG.replace("  R:", f"  {name}:")).columns[0] == name


@pytest.mark.parametrize(
    ("old", "new", "line", "expected_message"),
    [
        ("max_runs", "max_run", 7, "Did you mean 'max_runs'"),
        ("std: 50", "std: -50", 2, "inputs.R.std: should be greater than 0"),
        ("std: 50", "std: 1e-30", 2, "spread is too small"),
        ("std: 50", "std: 1e-11", 2, "too large for numbers of 15 digits"),
        ("normal, mean: 1000, std: 50", "uniform, low: 1e-20, high: 1.00000000001e-20", 2, "of 13 digits"),
        ("std: 50", "std: 50, low: .inf", 2, "inputs.R.low: should be a finite number"),
        ("high: 1.2e-7", "high: .inf", 3, "inputs.C.high: should be a finite number"),
        ("normal, mean: 1000, std: 50", "constant, value: true", 2, "write a number"),
        ("std: 50", "sdt: 50", 2, "Did you mean 'std'"),
        (", std: 50", "", 2, "'std' is missing"),
        ("  C:", "  R:", 3, "repeated key, first on line 2"),
        ("  C:", "  w2:", 4, "two inputs have the column 'w2'"),
        ("  C:", "  C 2:", 3, "letters, digits"),
        ("uniform", "unifrom", 3, "Did you mean 'uniform'"),
        ("low: 8e-8", "low: 8e-6", 3, "must be below high"),
        ("low: 8e-8", "low: true", 3, "write a number"),
        ("low: 8e-8", "low: .nan", 3, "inputs.C.low"),
        ("normal, mean: 1000, std: 50", "lognormal, mean: 1, sigma: 2", 2, "either mean and std"),
        ("normal, mean: 1000, std: 50", "scipy.t", 2, "'df' is missing"),
        ("normal, mean: 1000, std: 50", "scipy.t, df: -1", 2, "SciPy rejects"),
        ("normal, mean: 1000, std: 50", "scipy.poisson, mu: 1", 2, "no continuous distribution"),
        ("normal, mean: 1000, std: 50", "gamma, shape: 1, scale: 1, high: -1", 2, "no probability"),
        ("normal, mean: 1000, std: 50", "empirical, file: gone.csv", 2, "gone.csv does not exist"),
        ("count: 3", "count: 1000000000", 1, "the limit is 1000"),
        ("sampling:", "correlations: [[R, c, 0.3]]\nsampling:", 6, "Did you mean 'C'"),
        ("sampling:", "correlations: [[R,C,.9],[R,w1,.9],[C,w1,-.9]]\nsampling:", 6, "positive definite"),
        ("sampling:", "surrogate: {method: alwpr, w_gem: 0.2}\nsampling:", 6, "Did you mean 'w_gen'"),
        ("  max_runs", "\tmax_runs", 7, "spaces, not tabs"),
        ('{python: "model.py:f"}', "model.py", 5, "write a mapping"),
    ],
)
def test_config_error_names_file_line_and_remedy(cli, old, new, line, expected_message):
    with pytest.raises(UsageError, match=f"c.yaml:{line}: ") as error:
        load_and_validate(cli, VALID_CONFIG.replace(old, new))
    assert expected_message in str(error.value)


@pytest.mark.parametrize(
    "bounds", ["high: .inf", "low: -.inf, high: +.Inf", "low: -inf, high: inf", "high: 1e999"]
)
def test_infinite_bound_equals_no_bound(cli, bounds):
    config = load_and_validate(cli, VALID_CONFIG.replace("std: 50", f"std: 50, {bounds}"))
    assert config.inputs == load_and_validate(cli, VALID_CONFIG).inputs


@pytest.mark.parametrize(
    ("text", "expected"), [("100", int), ("100.0", float), ("1e2", float), ("9" * 25, float)]
)
def test_constant_keeps_its_type_through_plain_data(cli, text, expected):
    config = load_and_validate(cli, VALID_CONFIG, f"inputs.R={{distribution: constant, value: {text}}}")
    value = parse_config(config.to_json_data()).inputs["R"].value
    assert (value, type(value)) == (float(text), expected)


def test_override_sets_keys(cli):
    config = load_and_validate(
        cli, VALID_CONFIG, "sampling.max_runs=800", "execution.workers=3", "inputs.R.std=1e-3"
    )
    assert (config.sampling.max_runs, config.execution.workers, config.inputs["R"].std) == (800, 3, 1e-3)


def test_override_error_names_option(cli):
    with pytest.raises(UsageError, match=r"--set sampling\.max_runs=many"):
        load_and_validate(cli, VALID_CONFIG, "sampling.max_runs=many")


def test_anchors_merge_and_set_changes_only_the_named_alias(cli):
    text = VALID_CONFIG.replace("  R: {", "  R: &R {").replace("  C:", "  S: *R\n  T: {<<: *R, std: 2}\n  C:")
    distributions = load_and_validate(cli, text, "inputs.S.mean=7").inputs
    assert [(distributions[name].mean, distributions[name].std) for name in "RST"] == [
        (1000, 50),
        (7, 50),
        (1000, 2),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "a: &a [*a]",
        "a: " + "[" * 5000 + "]" * 5000,
        "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
    ],
    ids=["recursive", "deep", "exponential"],
)
def test_yaml_depth_and_size_limits_are_enforced(cli, text):
    with pytest.raises(UsageError, match=r"limits|nested"):
        load_and_validate(cli, text)


def test_config_round_trips_through_plain_data(cli):
    config = load_and_validate(
        cli, VALID_CONFIG + "correlations: [[R, C, 0.3]]\nsurrogate: {method: bmars}\n"
    )
    assert parse_config(config.to_json_data()).to_json_data() == config.to_json_data()


def test_config_error_exits_2_without_creating_files(cli, tmp_path):
    cli.write_file("c.yaml", VALID_CONFIG.replace("  max_runs: 40\n", ""))
    assert "'max_runs' is missing" in cli.run_command("fit", "c.yaml", status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"]


def test_loading_config_imports_no_numerical_library(configs):
    script = (
        "import pathlib, sys; from alwpr_cli.config import load_config;"
        "load_config(pathlib.Path(sys.argv[1]), ['sampling.exceed=current>5']); print(*sys.modules)"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", script, configs / "shielding_bmars.yaml"], text=True
    )
    assert {"pydantic", "numpy", "scipy", "numba", "h5py"} & set(modules.split()) == {"pydantic"}
