"""The table and the `calibrate` section are checked before any run."""

import numpy as np
import pytest

from alwpr_cli.errors import UsageError
from alwpr_cli.study.store import read_study

INPUTS = {
    "a": {"distribution": "normal", "mean": 0, "std": 1},
    "x": {"distribution": "uniform", "low": 0, "high": 1},
    "g": {"distribution": "constant", "value": 9.81},
}
WAVEFORM = {"t": {}, "y": {"over": "t"}}


@pytest.mark.parametrize(
    ("table", "section", "message"),
    [
        ("x,yy\n0.5,1\n", {}, "'yy' is neither an input nor an output.*Did you mean 'y'"),
        ("x,y\n0.5,\n0.7,\n", {}, "no row has a measured value"),
        ("x\n0.5\n", {}, "no row has a measured value"),
        ("0.5,1\n", {}, "no header"),
        ("x,y\n0.5,1\n0.6,2\n0.7,1,2\n0.8,3\n", {}, r"csv.*4"),
        ("x,y\n0.5,1\n0.7,high\n0.8,2\n", {}, "3.*'y'.*high"),
        ("y,Y (mm)\n1,2\n", {}, "columns 1 and 2 are both 'y'"),
        ("x,y[0],y[1]\n0.5,1,2\n0.6,2\n0.7,1,2\n", {}, "csv:3: the row has fewer cells"),
        ("y,y[0]\n1,2\n", {}, "with and without an index"),
        ("x,y\n0.5,1\n1.5,1\n", {}, "3.*x is 1.5"),
        ("g,y\n10,1\n", {}, "g is 10"),
        ("a,x,y\n0,0.5,1\n", {}, "nothing to infer"),
        ("x,y\n0.5,1\n", {"parameters": ["x"]}, "'x' is a column"),
        ("y\n1\n", {"parameters": ["g"]}, "'g' is not an uncertain input"),
        ("y\n" + "1\n" * 300, {"parameters": ["a"]}, "300 values of other inputs"),
        ("y\n1\n", {"noise": {"z": 1}}, "'y' was measured, and has no noise"),
        ("y\n1\n", {"discrepancy": {"z": 1}}, "'z' is not a measured output"),
        ("y\n1\n", {"noise": {"y": -1}}, "-1 is not a standard deviation"),
        ("y[0]\n1\n", {"noise": {"y": "infer", "y[0]": 1}}, "applies to all of 'y'"),
        ("y\n1\n0\n", {"noise": "2%"}, "3.*'y' is 0"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_invalid_table_or_section_is_refused(calibrate, table, section, message):
    with pytest.raises(UsageError, match=message):
        calibrate(INPUTS, None, table, 0, calibrate=section)


@pytest.mark.parametrize(
    ("table", "outputs", "message"),
    [
        ("y[0],y[3]\n1,2\n", ["y"], r"no 'y\[3\]'.*y\[0\] to y\[2\]"),
        ("y[3]\n1\n", {"y": {"size": 3}}, "'y' has the size 3"),
        ("y\n1\n", ["y"], "'y' has 3 entries"),
        ("y[0],y[1]\n1,2\n", WAVEFORM, "2 values of the waveform 'y' per row, and the solver has 3"),
        ("t,y\n1,1\n2.5,1\n", WAVEFORM, "measured at 2.5, and the runs cover 0 to 2"),
        ("t,y\n1,1\n,1\n", WAVEFORM, "'y' has no time"),
    ],
)
def test_table_that_does_not_fit_the_outputs_is_refused(calibrate, table, outputs, message):
    def solve_ramp(a, x, g):
        return {"t": [[0, 1, 2]] * len(a), "y": a[:, None] * [1, 2, 3]}

    with pytest.raises(UsageError, match=message):
        calibrate(INPUTS, solve_ramp, table, 3, outputs=outputs)


@pytest.mark.parametrize(
    "table",
    [
        "\ufeffx;y\r\n0,5;1,5\r\n0,7;\r\n;2,5\r\n",
        "X (m),y [mm],,\n0.5,1.5,,\n,2.5,,\n,,,\n",
        ",x,y\n0,0.5,1.5\n1,NaN,2.5\n",
    ],
    ids=["European spreadsheet", "units and empty columns", "data frame"],
)
def test_table_is_stored_as_programs_save_it(calibrate, table):
    measurements = read_study(calibrate(INPUTS, None, table, 0).path).measurements
    assert measurements.names == ["x", "y"]
    assert np.array_equal(measurements.values, [[0.5, 1.5], [np.nan, 2.5]], equal_nan=True)
