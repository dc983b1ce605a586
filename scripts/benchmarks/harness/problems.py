"""The benchmark problems: the shipped ones, and pairs of one tuning and one held-out problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from alwpr_cli.config import load_config, parse_config
from alwpr_cli.core.arrays import BoolArray, FloatArray
from alwpr_cli.inputs import InputDistribution
from alwpr_cli.outputs.layout import OutputLayout
from harness import behaviours, formulas
from harness.storm_sewer import compute_flood_volume

CONFIG_DIRECTORY = Path(__file__).resolve().parents[3] / "configs"

Distributions = dict[str, dict[str, Any]]  # a config's `inputs`
ProblemDefinition = tuple[Distributions, Callable[..., Any]]


@dataclass(frozen=True)
class VectorizedSolver:
    """A scalar function of (n, d) input rows, callable as a Python solver of scalar inputs."""

    evaluate_rows: Callable[[FloatArray], FloatArray]

    def __call__(self, **arguments: float) -> float:
        return self.evaluate_rows(np.array([[*arguments.values()]])).item()


@dataclass(frozen=True)
class Problem:
    name: str
    budgets: tuple[int, ...]
    build_definition: Callable[[], ProblemDefinition]  # deferred, because some imports are slow
    group: str = "shipped"  # or "tuning" or "held-out"
    kind: str = ""
    digits: int | None = None  # outputs are rounded to this many significant digits
    mixed_units: bool = False  # the score is that of the worst named output
    test_point_count: int = 8192
    threshold: float | None = (
        None  # of the event that the coverage benchmark estimates; by default a quantile
    )
    is_failing: Callable[[FloatArray], BoolArray] | None = None  # at which (n, d) input rows a run fails

    @cached_property
    def _definition(self) -> ProblemDefinition:
        return self.build_definition()

    @property
    def distributions(self) -> Distributions:
        return self._definition[0]

    @cached_property
    def inputs(self) -> InputDistribution:
        return InputDistribution(
            parse_config({"inputs": self.distributions, "solver": {"plugin": self.name}})
        )

    @cached_property
    def layout(self) -> OutputLayout:
        centre = self.inputs.to_user_units(np.zeros((1, self.inputs.dimension)))[0]
        outputs = self.solve(**self.inputs.get_solver_arguments(centre))
        return OutputLayout({name: np.shape(value) for name, value in outputs.items()})

    def solve(self, **arguments: Any) -> dict[str, Any]:
        """Return the named outputs of one run, given the arguments of a Python solver."""
        result = self._definition[1](**arguments)
        if self.digits:
            result = float(f"{result:.{self.digits}g}")
        return result if isinstance(result, dict) else {"y": result}

    def run_solver(self, **arguments: Any) -> dict[str, Any] | None:
        """Return `solve`, or None for a run that fails."""
        has_failed = self.is_failing and self.is_failing(np.array([[*arguments.values()]])).item()
        return None if has_failed else self.solve(**arguments)

    def evaluate_points(self, points: FloatArray) -> FloatArray:
        """Return the (n, M) outputs at (n, d) `points` in standard coordinates."""
        rows, function = self.inputs.to_user_units(points), self._definition[1]
        if isinstance(function, VectorizedSolver):  # Rounding to `digits` does not apply to a test set.
            return function.evaluate_rows(rows).reshape(-1, 1)
        return np.array(
            [self.layout.to_row(self.solve(**self.inputs.get_solver_arguments(row))) for row in rows]
        )


def define_shipped_problem(name: str, *budgets: int, **attributes: Any) -> Problem:
    def build_definition() -> ProblemDefinition:
        config = load_config(CONFIG_DIRECTORY / f"{name}.yaml").to_json_data()
        plugin = resolve_name(f"alwpr_cli.solvers.{name}:plugin")(**config["solver"]["options"])
        return config["inputs"], plugin.function

    return Problem(name, budgets, build_definition, **attributes)


def define_uqtestfuns_problem(
    name: str, run_count: int, constructor: str, *arguments: int, **attributes: Any
) -> Problem:
    """Define a problem from a function of uqtestfuns, with its default input distributions."""
    parameter_names = {"uniform": ("low", "high"), "normal": ("mean", "std"), "lognormal": ("mu", "sigma")}

    def build_definition() -> ProblemDefinition:
        function = resolve_name(f"uqtestfuns:{constructor}")(*arguments)
        distributions = {
            f"x{index + 1}": {
                "distribution": marginal.distribution,
                **dict(
                    zip(parameter_names[marginal.distribution], map(float, marginal.parameters), strict=True)
                ),
            }
            for index, marginal in enumerate(function.prob_input.marginals)
        }
        return distributions, VectorizedSolver(function)

    return Problem(name, (run_count,), build_definition, **attributes)


def define_formula_problem(
    function: Callable[..., Any], run_count: int, mixed_units: bool = False, **distributions: Any
) -> Problem:
    name = function.__name__.removeprefix("evaluate_")
    return Problem(name, (run_count,), lambda: (distributions, function), mixed_units=mixed_units)


def define_behaviour_problem(
    function: Callable[[FloatArray], FloatArray], run_count: int, inputs: int | list[dict], **attributes: Any
) -> Problem:
    """Define a problem with a list of `inputs`, or with that many standard normal ones."""
    entries = [define_normal(0, 1)] * inputs if isinstance(inputs, int) else inputs
    definition = {f"x{index + 1}": entry for index, entry in enumerate(entries)}, VectorizedSolver(function)
    return Problem(function.__name__.partition("_")[2], (run_count,), lambda: definition, **attributes)


def define_uniform(low: float, high: float, **count: int) -> dict[str, Any]:
    return {"distribution": "uniform", "low": low, "high": high, **count}


def define_normal(mean: float, std: float, **count: int) -> dict[str, Any]:
    return {"distribution": "normal", "mean": mean, "std": std, **count}


def define_lognormal(mean: float, std: float) -> dict[str, Any]:
    return {"distribution": "lognormal", "mean": mean, "std": std}


SHIPPED_PROBLEMS = [
    define_shipped_problem("kraichnan_orszag", 400, 800),
    define_shipped_problem("horn", 32, 64, test_point_count=1024),
    define_shipped_problem("elliptic", 50, 100),
    define_shipped_problem("shielding", 56, 112),
    define_shipped_problem("bivariate", 100),
]

# Of each kind, the first is for tuning and the second is held out.
PROBLEM_PAIRS = {
    "smooth": (
        define_uqtestfuns_problem("borehole", 60, "Borehole"),
        define_uqtestfuns_problem("piston", 70, "Piston"),
    ),
    "6 digits": (
        define_uqtestfuns_problem("wing_weight", 80, "WingWeight", digits=6),
        define_uqtestfuns_problem("otl_circuit", 100, "OTLCircuit", digits=6),
    ),
    "waves": (
        define_uqtestfuns_problem("ishigami", 80, "Ishigami"),
        define_uqtestfuns_problem("friedman", 80, "Friedman10D"),
    ),
    "peaks": (
        define_uqtestfuns_problem("franke", 60, "Franke1"),
        define_uqtestfuns_problem("product_peak", 100, "GenzProductPeak", 3),
    ),
    "long tail": (
        define_uqtestfuns_problem("sulfur", 80, "Sulfur"),
        define_uqtestfuns_problem("two_masses", 120, "DampedOscillator"),
    ),
    "1 input": (
        define_uqtestfuns_problem("gramacy", 30, "GramacySine"),
        define_formula_problem(formulas.evaluate_resonance, 30, x=define_uniform(0.2, 3)),
    ),
    "kinks": (
        define_uqtestfuns_problem("sobol_g", 120, "SobolG", 4),
        define_uqtestfuns_problem("four_branch", 100, "FourBranch"),
    ),
    "jump": (
        define_formula_problem(formulas.evaluate_curved_jump, 150, x=define_uniform(-1, 1, count=2)),
        define_formula_problem(formulas.evaluate_oblique_jump, 150, x=define_uniform(-1, 1, count=3)),
    ),
    "ridge": (
        define_formula_problem(formulas.evaluate_ridge, 80, x=define_uniform(-1, 1, count=10)),
        define_formula_problem(formulas.evaluate_double_ridge, 150, x=define_normal(0, 1, count=20)),
    ),
    "100 inputs": (
        define_formula_problem(formulas.evaluate_decaying, 150, x=define_uniform(-1, 1, count=100)),
        define_formula_problem(formulas.evaluate_few_active, 150, x=define_uniform(-1, 1, count=100)),
    ),
    "time series": (
        define_formula_problem(
            formulas.evaluate_spring,
            60,
            frequency=define_uniform(1, 2.5),
            damping=define_uniform(0.03, 0.3),
            velocity=define_normal(0, 0.5),
        ),
        define_formula_problem(
            formulas.evaluate_growth,
            60,
            rate=define_lognormal(1.2, 0.3),
            capacity=define_normal(100, 10),
            initial_value=define_uniform(0.5, 3),
            shape=define_uniform(0.5, 2),
        ),
    ),
    "mixed units": (
        define_formula_problem(
            formulas.evaluate_beam,
            50,
            mixed_units=True,
            modulus=define_lognormal(2.1e11, 1e10),
            lateral_load=define_normal(2e3, 4e2),
            vertical_load=define_normal(4e3, 6e2),
            width=define_uniform(0.03, 0.05),
            height=define_uniform(0.04, 0.07),
        ),
        define_formula_problem(
            formulas.evaluate_circuit,
            60,
            mixed_units=True,
            resistance=define_uniform(30, 60),
            inductance=define_lognormal(1e-5, 1e-6),
            capacitance=define_uniform(8e-10, 1.2e-9),
            voltage=define_normal(2, 0.1),
        ),
    ),
}

PROBLEMS = {problem.name: problem for problem in SHIPPED_PROBLEMS} | {
    pair[index].name: replace(pair[index], group=group, kind=kind)
    for index, group in enumerate(("tuning", "held-out"))
    for kind, pair in PROBLEM_PAIRS.items()
}
# Only the coverage benchmark uses these, at their whole budget.
BEHAVIOUR_PAIRS = {
    "floor": (
        define_behaviour_problem(behaviours.evaluate_floor, 80, 3, threshold=0),
        Problem(
            "storm_sewer",
            (80,),
            lambda: (
                {
                    "intensity": define_lognormal(33, 11),
                    "imperviousness": define_uniform(40, 80),
                    "roughness": define_uniform(0.011, 0.017),
                },
                compute_flood_volume,
            ),
            threshold=0,
        ),
    ),
    "small or tangential floor": (
        define_behaviour_problem(behaviours.evaluate_rare_floor, 80, 3, threshold=0),
        define_behaviour_problem(behaviours.evaluate_weir, 80, 3, threshold=0),
    ),
    "yes/no": (
        define_behaviour_problem(behaviours.evaluate_fracture, 80, 3, threshold=0),
        define_behaviour_problem(behaviours.evaluate_clearance, 100, 4, threshold=0),
    ),
    "noise": (
        define_behaviour_problem(behaviours.evaluate_even_noise, 200, 3, threshold=1.3),
        define_behaviour_problem(
            behaviours.simulate_epidemic,
            200,
            [define_uniform(0.3, 0.5), define_uniform(0.1, 0.2)],
            threshold=200,
        ),
    ),
    "uneven noise": (
        define_behaviour_problem(behaviours.evaluate_uneven_noise, 200, 3, threshold=1.3),
        define_behaviour_problem(
            behaviours.simulate_queue,
            200,
            [define_uniform(0.5, 0.8), define_uniform(0.7, 1.1), define_uniform(1, 4)],
            threshold=2,
        ),
    ),
    "failures; two bounds": (
        define_behaviour_problem(
            behaviours.evaluate_hidden_regime, 60, 3, threshold=2, is_failing=behaviours.is_unstable
        ),
        define_behaviour_problem(
            behaviours.evaluate_amplifier, 60, 3, threshold=0, is_failing=behaviours.is_lost
        ),
    ),
}
BEHAVIOUR_PROBLEMS = {
    pair[index].name: replace(pair[index], group=group, kind=kind)
    for index, group in enumerate(("behaviours", "held-out-behaviours"))
    for kind, pair in BEHAVIOUR_PAIRS.items()
}
GROUPS = ("shipped", "tuning", "held-out")


def select_problems(names: list[str]) -> list[Problem]:
    """Return the problems with these names or in these groups, or all problems if `names` is empty."""
    return [problem for problem in PROBLEMS.values() if not names or {problem.name, problem.group} & {*names}]
