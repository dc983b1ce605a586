"""The names of outputs and of their entries."""

from alwpr_cli.config.events import locate_columns


def test_output_name_takes_precedence_over_entry_syntax():
    shapes = {"v[1]": (), "v": (3,)}
    columns = [locate_columns(name, shapes) for name in ("v[1]", "v", "v[2]")]
    assert columns == [range(1), range(1, 4), range(3, 4)]
