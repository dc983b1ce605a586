"""A study as an HDF5 file. docs/study.md describes the format; every string key here is part of it."""

import json
import logging
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np

from alwpr_cli.core.arrays import FloatArray, State
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UsageError
from alwpr_cli.io import hdf5
from alwpr_cli.outputs.measurements import Measurements
from alwpr_cli.plugins import Coordinates
from alwpr_cli.study.migrations import migrate_format_1, migrate_format_2, redact_study
from alwpr_cli.study.state import Run, StudyState, decode_update, encode_update

logger = logging.getLogger(__name__)

FORMAT = "uqrun-study"
VERSION = 3
# In /runs/fidelity, a run without a level; in /outputs/NAME/shape, an axis that the value lacks.
ABSENT = -1


def write_checkpoint(path: Path, study: StudyState, has_journal: bool = False) -> None:
    """Replace the file at `path` with `study`. `has_journal` is whether a journal will continue it."""
    attributes = {
        "format": FORMAT,
        "version": VERSION,
        "identity": study.journal_id,
        "events": study.event_count,
        "stop": study.stop,
        "has_journal": int(has_journal),
    }
    tree = _encode_study(study)
    checksums = {name: hdf5.compute_checksum(value) for name, value in (attributes | tree).items()}
    with hdf5.create_hdf5(path) as file:
        file.attrs.update(attributes, checksums=json.dumps(checksums))
        hdf5.write_tree(file, tree)


def is_study(path: Path) -> bool:
    """Return whether `path` is an HDF5 file that declares the study format."""
    try:
        with hdf5.open_hdf5(path, "a uqrun study", validate_heaps=True) as file:
            return bool(file.attrs.get("format") == FORMAT)
    except UsageError:
        return False


def read_checkpoint(path: Path, with_model: bool = True) -> StudyState:
    """Return the study in the file at `path`, of any format version, without its journal."""
    with hdf5.open_hdf5(path, "a uqrun study", validate_heaps=True) as file:
        if file.attrs.get("format") != FORMAT:
            remedy = "Name the file that 'uqrun fit' wrote, or another path."
            raise UsageError(f"{path}: not a uqrun study, or damaged. {remedy}")
        if (version := file.attrs["version"]) > VERSION:
            raise UsageError(f"{path}: a newer uqrun wrote this study (format {version}). Upgrade uqrun.")
        tree = dict(file.attrs) | hdf5.read_tree(file, skip=("model",))
        if version == 1 and "checksums" not in tree:
            return redact_study(_decode_study(migrate_format_2(migrate_format_1(tree))))
        checksums = json.loads(tree["checksums"])
        model_checksum = checksums.pop("model")
        for name, checksum in checksums.items():
            if name not in tree or hdf5.compute_checksum(tree[name]) != checksum:
                remedy = "Restore it from a backup."
                raise UsageError(f"{path} is damaged: '{name}' does not match its checksum. {remedy}")
        study = _decode_study(migrate_format_2(tree) if version == 2 else tree)
        study.model = _read_model(path, file, model_checksum) if with_model else None
        return study


def _read_model(path: Path, file: h5py.File, checksum: int) -> State | None:
    try:
        if hdf5.compute_checksum(model := hdf5.read_tree(file["model"])) == checksum:
            return model or None
    except hdf5.READ_ERRORS:
        pass
    logger.warning(f"{path}: the stored surrogate is damaged, and is rebuilt from the runs.")
    return None


def _encode_study(study: StudyState) -> State:
    runs, results = study.runs, [run.result or Result() for run in study.runs]
    fingerprints = {"solver": study.solver, "readers": study.readers, "dependencies": study.dependencies}
    kept = {"kept_outputs": study.kept_outputs, "last_kept_run": study.last_kept_run}
    return {
        "config": json.dumps(study.settings),
        "config_text": study.config_text,
        "config_path": study.config_path,
        "fingerprints": json.dumps(fingerprints | kept),
        "samples": study.samples,
        "measurements": {"columns": table.names, "values": table.values}
        if (table := study.measurements)
        else {},
        "categories": json.dumps(study.categories),
        "fidelity_levels": json.dumps(study.fidelity_levels),
        "columns": study.config.columns,
        "inputs": study.get_input_rows(runs),
        "runs": {
            "origin": [run.origin for run in runs],
            "status": [study.get_status(run) for run in runs],
            "failure": [study.get_failure(run) for run in runs],
            "details": [result.details for result in results],
            "seconds": np.array([result.seconds for result in results], float),
            "attempt": np.array([run.attempt for run in runs], int),
            "calls": np.array([run.calls for run in runs], int),
            "fidelity": np.array([ABSENT if run.fidelity is None else run.fidelity for run in runs], int),
            "cost": np.array([run.cost for run in runs], float),
        },
        "outputs": _encode_outputs(results),
        "coordinates": {
            name: {"points": item.points, "label": item.label}
            | ({} if item.triangles is None else {"triangles": item.triangles})
            for name, item in study.coordinates.items()
        },
        "grids": study.grids,
        "history": [json.dumps(encode_update(update)) for update in study.updates],
        "model": study.model or {},
    }


def _decode_study(tree: State) -> StudyState:
    fingerprints = json.loads(tree["fingerprints"])
    return StudyState(
        settings=json.loads(tree["config"]),
        config_text=tree["config_text"],
        config_path=tree.get("config_path", ""),
        samples=tree["samples"],
        measurements=Measurements(table["columns"], table["values"])
        if (table := tree["measurements"])
        else None,
        categories=json.loads(tree["categories"]),
        fidelity_levels=json.loads(tree["fidelity_levels"]),
        solver=fingerprints["solver"],
        readers=fingerprints["readers"],
        dependencies=fingerprints["dependencies"],
        kept_outputs=fingerprints.get("kept_outputs", []),
        last_kept_run=fingerprints.get("last_kept_run", 0),
        coordinates={
            name: Coordinates(group["points"], group["label"], group.get("triangles"))
            for name, group in tree["coordinates"].items()
        },
        grids=tree["grids"],
        journal_id=tree["identity"],
        event_count=int(tree["events"]),
        runs=_decode_runs(tree),
        updates=[decode_update(json.loads(text)) for text in tree["history"]],
        stop=tree["stop"],
        is_journal_missing=bool(tree["has_journal"]),
    )


def _encode_outputs(results: list[Result]) -> State:
    values_by_name: dict[str, dict[int, FloatArray]] = defaultdict(dict)
    for run_number, result in enumerate(results, 1):
        for name, value in () if result.failure else result.values.items():
            values_by_name[name][run_number] = value
    groups: State = {}
    for name, values_by_run in values_by_name.items():
        values = list(values_by_run.values())
        group = groups[name] = {"name": name, "run": np.array(list(values_by_run))}
        if len({value.shape for value in values}) == 1:
            group["value"] = np.array(values)
        else:
            axis_count = max(value.ndim for value in values)
            group["value"] = hdf5.make_ragged_array(values)
            group["shape"] = np.array([v.shape + (ABSENT,) * (axis_count - v.ndim) for v in values])
    return groups


def _decode_runs(tree: State) -> list[Run]:
    values: list[dict[str, FloatArray]] = [{} for _ in tree["inputs"]]
    for group in tree["outputs"].values():
        for index, run_number in enumerate(group["run"]):
            if "shape" in group:
                value = group["value"][index].reshape([n for n in group["shape"][index] if n != ABSENT])
            else:
                value = group["value"][index, ...]
            values[run_number - 1][group["name"]] = value
    runs, table = [], tree["runs"]
    for index, row in enumerate(tree["inputs"]):
        # A run with values failed only by a mismatch with the output layout, which is inferred again.
        failure = "" if values[index] else table["failure"][index]
        result = Result(values[index], failure, table["details"][index], float(table["seconds"][index]))
        run = Run(
            number=index + 1,
            row=row,
            origin=table["origin"][index],
            result=None if table["status"][index] == "pending" else result,
            attempt=int(table["attempt"][index]),
            calls=int(table["calls"][index]),
            fidelity=None if table["fidelity"][index] == ABSENT else int(table["fidelity"][index]),
            cost=float(table["cost"][index]),
        )
        runs.append(run)
    return runs
