"""Conversion of earlier study formats to the current one, in memory. A stored surrogate is not converted."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from alwpr_cli.core.arrays import State
from alwpr_cli.core.secrets import digest_secret
from alwpr_cli.study.state import JournalEvent, StudyState

ENVIRONMENT_KEY_PREFIX = "solver.environment."


def migrate_format_1(tree: State) -> State:
    """Return the attributes and datasets of a format 1 file with what format 2 adds."""
    run_count = len(tree["inputs"])
    return tree | {
        # Format 1 has no such flag, but its stop reason is empty in every checkpoint during a fit.
        "has_journal": not tree["stop"],
        "fingerprints": json.dumps({"dependencies": {}} | json.loads(tree["fingerprints"])),
        "categories": "{}",
        "fidelity_levels": "[]",
        "runs": tree["runs"] | {"fidelity": np.full(run_count, -1), "cost": np.ones(run_count)},
    }


def migrate_format_2(tree: State) -> State:
    """Return the attributes and datasets of a format 2 file with what format 3 adds."""
    history = [json.dumps(_migrate_update(json.loads(text))) for text in tree["history"]]
    return {"grids": {}, "measurements": {}} | tree | {"history": history}


def migrate_event(event: JournalEvent) -> JournalEvent:
    """Return a journal event of any format version in the current format."""
    return replace(event, payload=_migrate_update(event.payload)) if event.kind == "update" else event


def redact_study(study: StudyState) -> StudyState:
    """Remove the values of `solver.environment`, which format 1 stores, from `study`, and return it."""
    study.set_settings(study.settings, study.config_text)
    for key, value in study.solver.items():
        if key.startswith(ENVIRONMENT_KEY_PREFIX):
            study.solver[key] = digest_secret(key.removeprefix(ENVIRONMENT_KEY_PREFIX), value)
    for run in study.runs:
        run.result = run.result and study.redact_result(run.result)
    return study


def _migrate_update(data: dict[str, Any]) -> dict[str, Any]:
    return {
        "goal_error": data["diagnostics"].get("probability_error", data["bound"]),
        "behaviours": [],
    } | data
