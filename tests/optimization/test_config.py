import pytest

from alwpr_cli.config import parse_config
from alwpr_cli.config.optimization import bind_optimization
from alwpr_cli.errors import UsageError

INPUTS = {"w": {"design": {"low": 1, "high": 2}}, "P": {"distribution": "normal", "mean": 0, "std": 1}}


def compile_section(shapes=None, **settings):
    config = parse_config({"inputs": INPUTS, "outputs": ["y", "v"], **settings})
    return bind_optimization(config, shapes or {"y": (), "v": (3,)})


def test_equal_statistics_share_one_measure_and_limits_move_to_the_right():
    optimize = {
        "maximize": "mean(y) - 3 * std(y) - w",
        "subject_to": ["1e-3 > P(y > P)", "1 < mean(y) < 2", "mean(y) <= w", "yield > 1 - 1e-6"],
    }
    problem = compile_section(optimize=optimize, specs={"small": "v < 1"})
    assert [m.kind for m in problem.measures] == ["mean", "std", "mean", "probability", "probability"]
    assert problem.objective.sign == -1
    assert [(c.sign, c.is_probability) for c in problem.constraints] == [
        (1, True),
        (-1, False),
        (1, False),
        (1, False),
        (-1, True),
    ]


@pytest.mark.parametrize(
    ("optimize", "expected"),
    [
        ({}, "either 'minimize' or 'maximize'"),
        ({"minimize": "w", "maximize": "w"}, "either 'minimize' or 'maximize'"),
        ({"minimize": "w + y"}, "'y' is not a design input. Put it inside a statistic"),
        ({"minimize": "mean(z)"}, "at position 6, there is no output 'z'"),
        ({"minimize": "mean(v)"}, "this is a vector"),
        ({"minimize": "2 * pi"}, "the objective is a constant"),
        ({"minimize": "mean(y) < 1"}, "expected a number"),
        ({"minimize": "quantile(y)"}, "takes 2 arguments, not 1"),
        ({"minimize": "quantile(y, 95)"}, "Write 5% as 0.05"),
        ({"minimize": "P(y)"}, "needs a comparison"),
        ({"minimize": "open(mean(y))"}, "there is no function 'open'"),
        ({"maximize": "yield"}, "the yield needs specifications"),
        ({"minimize": "w", "subject_to": "mean(y)"}, "a constraint is an inequality"),
        ({"minimize": "w", "subject_to": ["P(y > 1) < 0"]}, "the limit of a probability"),
        ({"minimize": "w", "subject_to": ["1 < 2"]}, "both sides are constants"),
    ],
)
def test_mistake_is_reported_with_remedy(optimize, expected):
    with pytest.raises(UsageError, match=expected):
        compile_section(optimize=optimize)


def test_objective_needs_design_input_and_excludes_other_goal():
    with pytest.raises(UsageError, match="there is no design input"):
        compile_section(inputs={"P": INPUTS["P"]}, optimize={"minimize": "mean(y)"})
    with pytest.raises(UsageError, match="make it a constraint"):
        compile_section(optimize={"minimize": "w"}, sampling={"exceed": "y>1"})
