import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alwpr_cli.outputs.grid import build_grid, is_too_coarse
from alwpr_cli.outputs.waveforms import Waveform


def sample_function(function, times):
    return Waveform.from_series(times, function(times))


def test_repeated_time_is_a_jump():
    wave = Waveform.from_series(np.array([0, 0, 1, 1, 1, 2, 2.0]), np.array([9, 0, 0, 7, 5, 5, 6.0]))
    np.testing.assert_allclose(wave.resample(np.array([0, 0.999, 1, 1.5, 2])), [0, 0, 5, 5, 6])


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-1e6, 1e6)), min_size=1, max_size=20), st.booleans())
def test_resampling_neither_overshoots_nor_extrapolates(steps_and_values, is_descending):
    steps, values = np.array([(0, 0), (1, 1), *steps_and_values]).T
    times, order = np.cumsum(steps), slice(None, None, -1 if is_descending else 1)
    wave = Waveform.from_series(times[order], values[order])
    resampled = wave.resample(np.linspace(0, times[-1], 50))
    assert values.min() - 1e-6 <= resampled.min() <= resampled.max() <= values.max() + 1e-6
    assert np.isnan(wave.resample(np.array([-0.1, times[-1] + 0.1]))).all()


def test_shared_steps_are_the_grid():
    times = np.geomspace(1, 1e6, 3001)
    waves = [sample_function(np.log, times[::-1]), sample_function(np.sqrt, times)]
    np.testing.assert_equal(build_grid([waves], 1, 1e6), times)


def test_grid_resolves_the_edge_of_every_run():
    def make_edge(center):
        times = np.union1d(np.linspace(0, 1, 400), center + np.linspace(-5e-6, 5e-6, 41))
        return sample_function(lambda t: np.tanh((t - center) / 1e-6), times)

    waves = [make_edge(center) for center in (0.21, 0.43, 0.77)]
    grid = build_grid([waves], 0, 1)
    assert len(grid) < 250
    for wave in waves:
        np.testing.assert_allclose(np.interp(wave.times, grid, wave.resample(grid)), wave.values, atol=2e-3)
    assert not is_too_coarse(grid, [waves])
    assert is_too_coarse(grid, [[make_edge(0.6)]])


def test_grid_of_logarithmic_sweeps_is_logarithmic():
    def compute_gain(frequency):
        return -10 * np.log10(1 + (frequency / 100) ** 2)

    waves = [sample_function(compute_gain, np.geomspace(1e6, 1, count)) for count in (61, 67, 75)]
    grid = build_grid([waves], 1, 1e6)
    assert np.histogram(np.log10(grid), 6)[0].min() > 15
    np.testing.assert_allclose(waves[0].resample(grid), compute_gain(grid), atol=0.005)


def test_grid_of_noise_is_bounded():
    rng = np.random.default_rng(0)
    waves = [Waveform(np.sort([0, 1, *rng.random(300)]), rng.random(302)) for _ in range(8)]
    assert len(build_grid([waves], 0, 1)) == 1000
