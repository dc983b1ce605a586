import json
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

from alwpr_cli.config import load_config
from alwpr_cli.inputs import InputDistribution

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
PLUGINS_WITH_REFERENCE = ["kraichnan_orszag", "elliptic", "shielding"]
OUTPUT_SIZES = {
    "kraichnan_orszag": {"y1": 100, "y2": 100, "y3": 100},
    "elliptic": {"u": 441},
    "horn": {"p": 3942},
    "shielding": {"current": 1},
    "bivariate": {"y": 1},
}


def create_plugin(name, **options):
    return resolve_name(f"alwpr_cli.solvers.{name}:plugin")(**options)


def load_shipped_config(configs, name):
    config = load_config(configs / f"{name}.yaml")
    return InputDistribution(config), create_plugin(config.solver.plugin, **config.solver.options)


def evaluate_rows(inputs, plugin, rows):
    return np.array(
        [np.hstack(list(plugin.function(**inputs.get_solver_arguments(row)).values())) for row in rows]
    )


@pytest.mark.parametrize("name", PLUGINS_WITH_REFERENCE)
def test_plugin_matches_independent_reference_values(configs, name):
    cases = json.loads((REFERENCE_DIRECTORY / f"{name}.json").read_text())["spot"]
    actual = evaluate_rows(*load_shipped_config(configs, name), np.array([case["inputs"] for case in cases]))
    np.testing.assert_allclose(actual, [case["outputs"] for case in cases], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", PLUGINS_WITH_REFERENCE)
def test_shipped_config_reproduces_reference_moments(configs, name):
    reference = json.loads((REFERENCE_DIRECTORY / f"{name}.json").read_text())
    inputs, plugin = load_shipped_config(configs, name)
    sample = evaluate_rows(
        inputs, plugin, inputs.to_user_units(inputs.sample(4096, np.random.default_rng(0)))
    )
    for actual, moment, tolerance in (
        (sample.mean(axis=0), "mean", 2e-3),
        (sample.var(axis=0), "variance", 1e-2),
    ):
        assert np.linalg.norm(actual - reference[moment]) < tolerance * np.linalg.norm(reference[moment])


@pytest.mark.parametrize("name", OUTPUT_SIZES)
def test_plugin_declares_inputs_and_output_coordinates(configs, name):
    inputs, plugin = load_shipped_config(configs, name)
    assert list(plugin.inputs.items()) == [
        (key, distribution.count) for key, distribution in inputs.distributions.items()
    ]
    result = plugin.function(
        **inputs.get_solver_arguments(inputs.to_user_units(np.zeros((1, inputs.dimension)))[0])
    )
    assert {key: np.size(value) for key, value in result.items()} == OUTPUT_SIZES[name]
    vectors = {key: size for key, size in OUTPUT_SIZES[name].items() if size > 1}
    assert {key: len(coordinates.points) for key, coordinates in plugin.coordinates.items()} == vectors


@pytest.mark.parametrize("name", OUTPUT_SIZES)
def test_shipped_config_passes_check_command(cli, configs, name):
    assert next(iter(OUTPUT_SIZES[name])) in cli.run_command("check", configs / f"{name}.yaml").stdout


@pytest.mark.parametrize(
    ("name", "option", "value", "remedy"),
    [
        ("kraichnan_orszag", "dimensions", 4, "1, 2, 3"),
        ("kraichnan_orszag", "dimensions", True, "1, 2, 3"),
        ("elliptic", "terms", 2.5, "integer"),
        ("elliptic", "elements", 10**6, "from 3 to 1000"),
        ("elliptic", "correlation_length", 0, "positive"),
        ("elliptic", "correlation_length", "long", "positive"),
        ("shielding", "gradients", "no", "true, false"),
        ("bivariate", "function", ["radial"], "simple, radial"),
        ("horn", "parts", 1, "true, false"),
    ],
)
def test_invalid_option_error_lists_valid_values(name, option, value, remedy):
    with pytest.raises(ValueError, match=f"{option} must be .*{remedy}"):
        create_plugin(name, **{option: value})
