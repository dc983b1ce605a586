"""Studies that released versions wrote. Never regenerate them: a change that breaks one needs a migration."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from alwpr_cli import api
from alwpr_cli.core.secrets import digest_secret
from alwpr_cli.study.migrations import migrate_event
from alwpr_cli.study.state import JournalEvent
from alwpr_cli.study.store import read_study

STUDY_PATHS = sorted(Path(__file__).parent.glob("version-*/*.h5"))
# A killed fit with non-ASCII names, imported rows, retries, a truncated output and a licence key.
COMMAND_STUDY_DIRECTORY = Path(__file__).parent / "version-1" / "command"
LICENCE_KEY = "K3Y-0451-ALPHA"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("path", STUDY_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_released_format_loads_and_resumes(cli, path):
    shutil.copytree(path.parent, cli.directory, dirs_exist_ok=True)
    expected = json.loads(path.with_suffix(".json").read_text())
    cli.run_command("export", path.name, "-o", "runs.json")
    assert json.loads((cli.directory / "runs.json").read_text()) == expected["runs"]
    cli.run_command("predict", path.name, "points.csv", "-o", "predicted.json")
    # The surrogate is rebuilt, so it agrees with the stored one only within its standard deviation.
    # A nearly exact fit has one that is close to the rounding error of its ill-conditioned matrix.
    for name, output in json.loads((cli.directory / "predicted.json").read_text())["outputs"].items():
        stored = expected["predicted"][name]
        assert np.allclose(output["mean"], stored["mean"], rtol=1e-5, atol=2 * np.array(stored["std"]))
    overrides = [f"surrogate.method={expected['method']}", "sampling.max_runs=28"]
    api.fit(cli.directory / "c.yaml", cli.directory / path.name, overrides=overrides, quiet=True)
    assert len(read_study(cli.directory / path.name).select_runs()) == 28


def test_version_1_migrates_exactly_except_for_secrets():
    files = read_files(COMMAND_STUDY_DIRECTORY)
    study = read_study(COMMAND_STUDY_DIRECTORY / "command.h5")
    assert read_files(COMMAND_STUDY_DIRECTORY) == files

    text = (COMMAND_STUDY_DIRECTORY / "expected.json").read_text()
    redacted = json.loads(text.replace(LICENCE_KEY, "<redacted>"))
    digested = json.loads(text.replace(LICENCE_KEY, digest_secret("LICENCE", LICENCE_KEY)))
    assert redacted["runs"] == [
        [
            *(run.row.tolist(), run.origin, study.get_status(run), study.get_failure(run)),
            *(run.result.details, run.result.seconds, run.attempt, run.calls),
            {name: value.tolist() for name, value in run.result.values.items()},
        ]
        for run in study.runs
    ]
    assert [asdict(update) for update in study.updates] == [
        update | {"goal_error": update["diagnostics"]["probability_error"], "behaviours": []}
        for update in redacted["history"]
    ]
    assert (study.settings, study.solver) == (digested["settings"], digested["fingerprint"])
    config_text = (COMMAND_STUDY_DIRECTORY / "command.yaml").read_text()
    assert study.config_text == config_text.replace(LICENCE_KEY, "<redacted>")


def test_version_1_model_is_discarded():
    study = read_study(Path(__file__).parent / "version-1" / "alwpr-gp.h5")
    assert study.model is None and len(study.updates) == 3


@pytest.mark.parametrize(("diagnostics", "expected"), [({}, 0.5), ({"probability_error": 0.25}, 0.25)])
def test_version_1_update_gets_a_goal_error(diagnostics, expected):
    event = JournalEvent("update", {"bound": 0.5, "diagnostics": diagnostics})
    assert migrate_event(event).payload["goal_error"] == expected


def test_resume_keeps_non_ascii_names_and_removes_secrets(tmp_path):
    shutil.copytree(COMMAND_STUDY_DIRECTORY, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "command.h5"
    previous = read_study(path)
    done_count = previous.count_by_status()["done"]
    for max_runs in (23, 26):
        overrides = [f"sampling.max_runs={max_runs}"]
        runs = api.fit(tmp_path / "command.yaml", path, overrides=overrides, quiet=True).runs()
    assert list(runs) == ["x", "θ", "τ_max", "Δp"] and len(runs["x"]) > done_count
    assert np.array_equal(
        runs["τ_max"][:done_count], previous.get_output_rows(previous.select_runs("done"))[:, 0]
    )
    assert LICENCE_KEY.encode() not in path.read_bytes() and not list(tmp_path.glob("*/*.journal"))


def test_commands_report_a_missing_journal(cli):
    for name in ("command/command.h5", "alwpr.h5"):
        shutil.copy(Path(__file__).parent / "version-1" / name, cli.directory)
    assert "journal is missing" in cli.run_command("status", "command.h5").stdout
    assert "are missing" in cli.run_command("stats", "command.h5", "--moments").stderr
    assert not cli.run_command("status", "alwpr.h5").stderr
