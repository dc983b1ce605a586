"""The samples of a posterior as a CSV table, or as a netCDF file for ArviZ."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alwpr_cli.io import hdf5
from alwpr_cli.io.writers import format_text_cell, write_csv

# The (chains, draws) numbers or strings of each parameter.
type Samples = Mapping[str, NDArray[Any]]


def write_sample_table(path: Path, samples: Samples) -> None:
    """Write a column per parameter, and a row per draw, chain by chain."""
    columns = [
        map(format_text_cell if values.dtype.kind == "U" else str, values.ravel().tolist())
        for values in samples.values()
    ]
    write_csv(path, list(samples), zip(*columns, strict=True))


def write_inference_data(path: Path, samples: Samples) -> None:
    """Write ArviZ's group `posterior`. A netCDF-4 file is HDF5 whose dimensions are dimension scales.

    ArviZ takes only numbers, so a string is written as its index in the attribute `categories`.
    """
    with hdf5.create_hdf5(path) as file:
        group, shape = file.create_group("posterior", track_order=True), next(iter(samples.values())).shape
        for dimension, size in zip(dimensions := ("chain", "draw"), shape, strict=True):
            group.create_dataset(dimension, data=np.arange(size)).make_scale(dimension)
        for name, values in samples.items():
            attributes = {}
            if values.dtype.kind == "U":
                categories, values = np.unique(values, return_inverse=True)
                attributes["categories"] = categories.tolist()
            dataset = group.create_dataset(name.replace("/", "_") + "_" * (name in dimensions), data=values)
            dataset.attrs.update(attributes)
            for axis, dimension in enumerate(dimensions):
                dataset.dims[axis].attach_scale(group[dimension])
