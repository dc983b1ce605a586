"""The arrays that inputs read from files: measurements, and the points of fields."""

from alwpr_cli.config import Config
from alwpr_cli.core.arrays import FloatArray
from alwpr_cli.io.table import read_table


def read_samples(config: Config) -> dict[str, FloatArray]:
    """Read the (n,) measurements or the (N, dimensions) points of each input that has any, by its name."""
    samples = {}
    for name, distribution in config.inputs.items():
        if distribution.field:
            from alwpr_cli.inputs.fields import read_field_points

            samples[name] = read_field_points(config, name, distribution.field)
        elif source := distribution.measurements:
            keys = ("inputs", name) if source is distribution else ("inputs", name, "fit")
            path = config.resolve_path(source.file, *keys, "file")
            table = read_table(path, [source.column] if isinstance(source.column, str) else [])
            if source.column is None and table.width > 1:
                raise config.make_error(f"{table.path} has {table.width} columns. Add 'column'.", *keys)
            samples[name] = table.read_column(source.column or 1)
    return samples
