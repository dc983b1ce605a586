"""Random streams that depend on the seed, a purpose and a step alone, so a resumed study repeats them."""

import zlib
from enum import StrEnum

import numpy as np


class RandomStream(StrEnum):
    """The CRC-32 of a value is part of the seed: a member can be renamed, but its value must not change."""

    INITIAL_DESIGN = "start"
    ACQUISITION = "ask"
    TRAINING = "learn"
    VALIDATION = "validate"
    VARIANCE_HISTORY = "trace"
    MOMENTS = "moments"
    OUTPUT_SAMPLE = "sample"
    EXCEEDANCE = "exceed"
    QUANTILE = "quantile"
    SAMPLE_PATHS = "paths"
    PATH_POINTS = "misfit"
    SENSITIVITY = "sensitivity"
    EXTRAPOLATION = "cover"
    ERROR_INTEGRAL = "error"
    NOISE_SHARE = "noise"
    OPTIMIZATION = "optimize"
    BOOTSTRAP = "resample"
    CALIBRATION = "calibrate"
    POSTERIOR = "posterior"


def create_rng(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    """Return the generator for one `step` of a `purpose`, which is usually a `RandomStream`."""
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), step])
