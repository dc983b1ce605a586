import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Result
from alwpr_cli.errors import UqrunError, UsageError
from alwpr_cli.plugins import Coordinates
from alwpr_cli.study.state import StudyState, Update
from alwpr_cli.study.store import StudyStore, get_work_directory, read_study
from alwpr_cli.study.summary import get_status

CONFIG = {"inputs": {"θ": {"distribution": "uniform", "low": 0, "high": 1}}, "solver": {"python": "m:f"}}
UPDATE = Update([1, 2], {"Δp": 0.25}, 0.5, "cross-validation", {"fields": 2.0}, 0.125)


def create_store(directory, results, **fields):
    store = StudyStore(directory / "s.h5", StudyState(parse_config(CONFIG).to_json_data(), **fields))
    runs = store.add_runs(np.linspace(0.1, 0.9589, len(results))[:, None], "start")
    for run, result in zip(runs, results, strict=True):
        if result is not None:
            store.record_result(run, result)
    return store


def finish_fit(store):
    store.study.stop = "max_runs"
    store.write_checkpoint()
    store.close()


def make_vector_result(size, value=1.0):
    return Result({"u": np.full(size, value)})


def get_journal_path(store):
    return next(get_work_directory(store.path).glob("*.journal"))


def get_contents(study):
    runs = [
        (
            (run.row.tolist(), run.origin, run.attempt, run.calls, run.fidelity, run.cost),
            (study.get_status(run), study.get_failure(run)),
            run.result and (run.result.details, run.result.seconds),
            run.result and {name: value.tolist() for name, value in run.result.values.items()},
        )
        for run in study.runs
    ]
    config = study.settings, study.config_text, study.categories, study.fidelity_levels
    return runs, config, study.updates, study.dependencies, study.stop


def assert_round_trip(store):
    assert get_contents(read_study(store.path)) == get_contents(store.study)
    finish_fit(store)
    assert not get_work_directory(store.path).exists()
    assert get_contents(read_study(store.path)) == get_contents(store.study)


def flip_bit(content, offset, bit):
    return content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]


RESULTS = st.one_of(
    st.none(),
    st.builds(make_vector_result, st.integers(1, 3), st.floats(allow_nan=False, allow_infinity=False)),
    st.sampled_from([(), (1,), (2, 3), (3, 2)]).map(make_vector_result),
    st.just(Result({"u": np.ones(2), "d(u)/d(θ)": np.zeros(2)}, seconds=0.5, dependencies={"a.py": "1f"})),
    st.just(Result(failure="exit status 3 \N{SNOWMAN}", details="line\nline")),
)


@given(st.lists(RESULTS, min_size=1, max_size=6))
def test_runs_round_trip_through_journal_and_checkpoint(tmp_path_factory, results):
    store = create_store(tmp_path_factory.mktemp("study"), results)
    store.record_update(UPDATE)
    assert_round_trip(store)


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=3, unique=True
    )
)
@example(["τ_max", "Δp", "a/b", "a%2Fb", ".", "..", "/", "", "%", "u#2", "./x", " "])
def test_any_output_name_round_trips(tmp_path_factory, names):
    result = Result({name: np.array(float(index)) for index, name in enumerate(names)})
    store = create_store(tmp_path_factory.mktemp("study"), [result] * 2, config_text="θ: 1")
    store.study.samples = dict.fromkeys(names, np.ones(2))
    store.study.coordinates = {name: Coordinates(np.ones((1, 1)), name) for name in names}
    assert_round_trip(store)
    study = read_study(store.path)
    assert list(study.layout.shapes) == list(study.samples) == names
    assert [(name, item.label) for name, item in study.coordinates.items()] == [(n, n) for n in names]


def test_fidelity_cost_and_categories_round_trip(tmp_path):
    store = create_store(tmp_path, [None], categories={"θ": ["tin", "Blei/ü"]}, fidelity_levels=[24, "fine"])
    runs = store.add_runs(np.array([[1.0], [0.0]]), "adaptive", np.array([0, 1]), np.array([0.1, 1.0]))
    store.record_result(runs[1], make_vector_result(2), cost=1.25)
    assert [(run.fidelity, run.cost) for run in store.study.runs] == [(None, 1), (0, 0.1), (1, 1.25)]
    assert_round_trip(store)


def test_plain_h5py_reads_one_row_per_run_of_any_length(tmp_path):
    results = [Result({"t": np.arange(size) / 2, "y": np.array(size / 4)}) for size in (3, 1, 2)]
    finish_fit(store := create_store(tmp_path, [None, *results]))
    with h5py.File(store.path) as file:
        assert file.attrs["format"] == "uqrun-study" and list(file["outputs"]) == ["t", "y"]
        assert file["outputs/t/run"][:].tolist() == [2, 3, 4]
        assert [row.tolist() for row in file["outputs/t/value"]] == [[0, 0.5, 1], [0], [0, 0.5]]
        assert file["outputs/y/value"][:].tolist() == [0.75, 0.25, 0.5]
        assert file["columns"].asstr()[0] == "θ"


@given(st.permutations([2, 5, 5, 5, 7]))
def test_most_frequent_length_is_selected_in_any_order(tmp_path_factory, sizes):
    study = create_store(tmp_path_factory.mktemp("study"), [*map(make_vector_result, sizes)]).study
    assert [study.get_status(run) == "done" for run in study.runs] == [size == 5 for size in sizes]
    assert "wrong length: 2 values where other runs have 5" in study.get_failure(study.runs[sizes.index(2)])


def test_truncated_journal_keeps_complete_records_and_resumes(tmp_path):
    store = create_store(tmp_path, [make_vector_result(2, value) for value in (1.0, 1.5, 2.0)])
    journal_path = get_journal_path(store)
    content, done_counts = journal_path.read_bytes(), []
    for length in [*range(0, len(content), 7), len(content)]:
        journal_path.write_bytes(content[:length].ljust(length % 2 * len(content), b"\0"))
        done_counts.append(read_study(store.path).count_by_status()["done"])
    assert done_counts == sorted(done_counts) and set(done_counts) == {0, 1, 2, 3}

    journal_path.write_bytes(content[:-3])
    resumed = StudyStore(store.path, read_study(store.path))
    resumed.record_result(resumed.study.runs[2], make_vector_result(2, 2.0))
    assert get_contents(read_study(store.path)) == get_contents(store.study)


def test_bit_flip_in_any_journal_byte_is_an_error(tmp_path):
    store = create_store(tmp_path, [make_vector_result(2, 0.0)])
    journal_path = get_journal_path(store)
    content = journal_path.read_bytes()
    for offset in range(len(content)):
        journal_path.write_bytes(flip_bit(content, offset, offset % 8))
        with pytest.raises(UqrunError, match="damaged at byte"):
            read_study(store.path)


@pytest.fixture
def finished_store(tmp_path):
    results = [make_vector_result(2, 0.3), make_vector_result(3, 0.7), Result(failure="timeout")]
    model = {"version": 3, "tree": {"weights": np.array([0.123, 4.56]), "is_leaf": True}, "outputs": ["u"]}
    store = create_store(tmp_path, results, model=model, config_text="seed: 17")
    store.record_update(UPDATE)
    finish_fit(store)
    return store


@pytest.mark.parametrize(
    ("stored", "section"),
    [
        (np.float64(0.9589).tobytes(), "inputs"),
        (np.float64(0.7).tobytes(), "outputs"),
        (b"timeout", "runs"),
        (b"uniform", "config"),
        (b"seed: 17", "config_text"),
        (b"cross-validation", "history"),
        (b"max_runs", "stop"),
    ],
)
def test_bit_flip_in_data_names_the_section(finished_store, stored, section):
    content = finished_store.path.read_bytes()
    finished_store.path.write_bytes(flip_bit(content, content.rindex(stored) + 6, 0))
    with pytest.raises(UsageError, match=f"s.h5 is damaged: '{section}' does not match its checksum"):
        read_study(finished_store.path)


def test_no_bit_flip_in_checkpoint_changes_data_unnoticed(finished_store):
    content, rng = finished_store.path.read_bytes(), np.random.default_rng(0)
    for offset in rng.choice(np.flatnonzero(np.frombuffer(content, np.uint8)), 100, replace=False):
        finished_store.path.write_bytes(flip_bit(content, offset, int(rng.integers(8))))
        try:
            study = read_study(finished_store.path)
        except UsageError as error:
            assert "damaged" in str(error)
        else:
            assert get_contents(study) == get_contents(finished_store.study)


def test_corrupt_heap_size_is_an_error_and_no_infinite_loop(finished_store):
    content = finished_store.path.read_bytes()
    finished_store.path.write_bytes(flip_bit(content, content.index(b"GCOL") + 25, 3))
    with pytest.raises(UsageError, match=r"damaged .*corrupt global heap"):
        read_study(finished_store.path)


@pytest.mark.parametrize("stored", [np.float64(4.56).tobytes(), b"is_leaf"])
def test_damaged_model_is_dropped(finished_store, caplog, stored):
    assert read_study(finished_store.path).model["tree"]["weights"].tolist() == [0.123, 4.56]
    content = finished_store.path.read_bytes()
    finished_store.path.write_bytes(flip_bit(content, content.index(stored), 0))
    study = read_study(finished_store.path)
    assert study.model is None and get_contents(study) == get_contents(finished_store.study)
    assert "surrogate is damaged" in caplog.text


def test_copy_without_journal_reports_missing_runs(tmp_path, caplog):
    def read_copy():
        caplog.clear()
        status = get_status(read_study(shutil.copy(store.path, tmp_path / "copy.h5")))
        assert ("are missing" in caplog.text) == ("missing" in status["verdict"]) == status["journal_missing"]
        assert not (status["journal_missing"] and status["accomplished"])
        return status["journal_missing"]

    store = create_store(tmp_path, [make_vector_result(2), None, None])
    assert read_copy()
    store.write_checkpoint()
    assert read_copy() and not read_study(store.path).is_journal_missing
    finish_fit(store)
    assert not read_copy()
    store.record_result(store.study.runs[1], make_vector_result(2))
    assert read_copy()
    store.record_stop("")  # as after an error
    store.close()
    assert not read_copy()


def test_journal_restored_after_resume_is_not_replayed(tmp_path):
    store = create_store(tmp_path, [make_vector_result(2)] * 3)
    journal_path = get_journal_path(store)
    content = journal_path.read_bytes()
    journal_path.unlink()
    resumed = StudyStore(store.path, read_study(store.path))
    resumed.add_runs(np.array([[0.5]]), "start")
    finish_fit(resumed)
    journal_path.parent.mkdir()
    journal_path.write_bytes(content)
    assert read_study(store.path).count_by_status() == {"done": 0, "failed": 0, "pending": 1}


def test_stored_config_parses_with_a_solver_that_is_now_invalid(finished_store):
    solver = {"command": "", "removed_option": 1}
    settings = finished_store.study.settings | {"solver": solver, "outputs": {"u": {"file": "stdout"}}}
    StudyStore(finished_store.path, replace(finished_store.study, settings=settings)).write_checkpoint()
    study = read_study(finished_store.path)
    assert study.config.columns == ["θ"] and study.config.solver and study.settings["solver"] == solver


def test_newer_format_and_truncated_file_are_refused(finished_store):
    path = finished_store.path
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(UsageError, match="Upgrade"):
        read_study(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UsageError, match="not a uqrun study, or damaged"):
        read_study(path)
