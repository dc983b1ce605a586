import numpy as np
import pytest

from alwpr_cli import fit


def sample_closed_form(sample_count=1_000_000):
    """Return the peak of the underdamped step response, and whether it reaches 0.9 within 69 µs."""
    rng = np.random.default_rng(0)
    resistance = rng.choice([22, 27, 27, 33], sample_count)
    inductance, capacitance = rng.normal(1e-3, 3e-5, sample_count), rng.uniform(0.9e-6, 1.1e-6, sample_count)
    damping = resistance / (2 * inductance)
    frequency = np.sqrt(1 / (inductance * capacitance) - damping**2)
    phase = frequency * 69e-6  # below pi, so the response is still rising
    response = 1 - np.exp(-damping * 69e-6) * (np.cos(phase) + damping / frequency * np.sin(phase))
    return 1 + np.exp(-np.pi * damping / frequency), response > 0.9


def test_yield_example_matches_closed_form(cli, require_program, tmp_path):
    require_program("ngspice")
    cli.run_command("init", "yield")
    overrides = ["sampling.max_runs=24", "sampling.batch=12"]  # two updates, to save time
    study = fit(tmp_path / "rlc.yaml", tmp_path / "rlc.h5", overrides=overrides, quiet=True)
    assert study.status()["runs"]["failed"] == 0
    assert len(set(np.isfinite(study.runs()["t"]).sum(axis=1))) > 5

    peak, is_fast = sample_closed_form()
    expected = np.mean((peak < 1.32) & is_fast)
    assert f"a yield of {expected:.2f}." in (tmp_path / "rlc.yaml").read_text()
    results = cli.run_json_command("stats", "--yield", "--moments", "--output-name", "peak")
    assert results["yield"] == pytest.approx(expected, abs=0.005)
    assert np.ptp(results["yield_interval"]) < 0.02
    assert results["specs"]["speed"]["yield"] == pytest.approx(is_fast.mean(), abs=0.005)
    assert results["outputs"]["peak"]["mean"] == pytest.approx(peak.mean(), abs=5e-4)
