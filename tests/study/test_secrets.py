import numpy as np
import pytest
import yaml

from alwpr_cli.config import load_config
from alwpr_cli.core.runs import Result
from alwpr_cli.core.secrets import digest_secret
from alwpr_cli.study.state import StudyState
from alwpr_cli.study.store import StudyStore, read_study

HEADER = "inputs: {θ: {distribution: uniform, low: 0, high: 1}}\n"


@pytest.mark.parametrize(
    ("solver_text", "overrides"),
    [
        ("{python: 'm:f', environment: {KEY: Zq9-0451}}  # the key is Zq9-0451", []),
        ("{python: 'm:f', environment: {KEY: Zq9}}", []),
        ("{python: 'm:f', environment: {KEY: \"Zq9\\x41-0451\", B: 'Zq9''s', EMPTY: ''}}", []),
        ("{python: 'm:f', environment: {KEY: &key Zq9, OTHER: *key}}", []),
        ("{plugin: p, options: {key: &key Zq9-0451}, environment: {KEY: *key}}", []),
        ("{<<: [{environment: {KEY: Zq9-old}}], python: 'm:f', environment: {<<: {KEY: Zq9}}}", []),
        ("\n  environment:\n    KEY: |\n      Zq9-one\n      Zq9-two\n  python: m:f  # Zq9-two", []),
        ("\n  environment:\n    KEY: >-\n      Zq9\n      Zq9\n  python: m:f", []),
        ("{python: 'm:f', environment: {KEY: Zq9-old}} # Zq9-new", ["solver.environment.KEY=Zq9-new"]),
    ],
)
def test_environment_values_are_not_stored(tmp_path, solver_text, overrides):
    config_path = tmp_path / "c.yaml"
    config_path.write_text(f"{HEADER}solver: {solver_text}\nseed: 3\n")
    config = load_config(config_path, overrides)
    store = StudyStore(tmp_path / "s.h5", StudyState({}))
    store.study.set_config(config)
    value = store.study.config.solver.environment["KEY"]
    assert value.startswith("Zq9")

    (run,) = store.add_runs(np.zeros((1, 1)), "start")
    printed = value if len(value) > 4 else ""
    store.record_result(run, Result(failure=f"refused {printed}", details=f"stderr:\n  {printed}"))
    assert b"Zq9" not in store.path.read_bytes() + next(tmp_path.glob("*/*.journal")).read_bytes()
    store.write_checkpoint()
    assert b"Zq9" not in store.path.read_bytes()

    study = read_study(store.path)
    assert study.settings["solver"]["environment"]["KEY"] == digest_secret("KEY", value)
    stored = yaml.safe_load(study.config_text)
    assert stored["solver"]["environment"]["KEY"] == "<redacted>" and stored["seed"] == 3
    assert study.config_text.startswith(HEADER) and study.get_failure(study.runs[0]).startswith("refused")


def test_short_value_is_not_redacted_from_unrelated_text():
    study = StudyState({})
    study.set_settings({"solver": {"environment": {"N": "1"}}}, "{solver: {environment: {N: 1}}, seed: 1}")
    assert study.config_text == "{solver: {environment: {N: <redacted>}}, seed: 1}"
    assert study.redact_result(Result(failure="exit status 1")).failure == "exit status 1"
