import runpy
import subprocess
import sys

import numba
import pytest

KERNEL_MODULE = """
from alwpr_cli.numerics.jit import compile_kernel

@compile_kernel()
def compute_square(value):
    return value * value
"""


@pytest.mark.parametrize("is_writable", [True, False])
def test_kernel_compiles_and_is_cached_only_where_possible(tmp_path, monkeypatch, is_writable):
    (tmp_path / "kernels.py").write_text(KERNEL_MODULE)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    if not is_writable:
        # A file in place of each directory blocks root too, which permissions would not.
        (tmp_path / "__pycache__").touch()
        (tmp_path / "home").touch()
    assert runpy.run_path(str(tmp_path / "kernels.py"), run_name="kernels")["compute_square"](3.0) == 9.0
    assert any(tmp_path.rglob("*.nbi")) == is_writable


def test_cache_survives_a_renamed_argument_type(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL_MODULE.replace("value * value", "value.x * value.x"))
    for class_name in ("Point", "Coordinates"):
        (tmp_path / "arguments.py").write_text(
            f"import collections\n{class_name} = collections.namedtuple('{class_name}', 'x')\n"
        )
        script = f"import arguments, kernels; print(kernels.compute_square(arguments.{class_name}(3.0)))"
        assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "9.0\n"
