"""The computation behind `uqrun stats`: a request is turned into statistics, whose results are merged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from alwpr_cli.analysis.calibration.posterior import CalibratedInputs
from alwpr_cli.analysis.calibration.summary import PosteriorSummary
from alwpr_cli.analysis.covariance import Covariance
from alwpr_cli.analysis.densities import Densities
from alwpr_cli.analysis.derived_outputs import DerivedOutputs, select_outputs
from alwpr_cli.analysis.estimated_inputs import limit_budgets
from alwpr_cli.analysis.expression_model import get_problem
from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.integration import get_budget_fraction, scale_budgets
from alwpr_cli.analysis.moments import Moments
from alwpr_cli.analysis.noise_share import NoiseShare
from alwpr_cli.analysis.optimization.design_space import get_design_values
from alwpr_cli.analysis.optimization.fixed_design import fix_design
from alwpr_cli.analysis.probabilities import create_probability_statistics
from alwpr_cli.analysis.protocol import AnalysisContext, Results, Statistic, merge_results
from alwpr_cli.analysis.quantiles import Quantiles
from alwpr_cli.analysis.selected_outputs import SelectedOutputs
from alwpr_cli.analysis.sensitivities import Sensitivities
from alwpr_cli.analysis.undefined_values import withhold_undefined_statistics
from alwpr_cli.analysis.what_if import apply_input_overrides
from alwpr_cli.errors import UsageError
from alwpr_cli.numerics.threads import limit_blas_threads
from alwpr_cli.outputs.derived import append_quantities

# Each sample of a posterior costs a likelihood, and the error of its chains exceeds that of an integral.
POSTERIOR_BUDGET_FRACTION = 0.125


@dataclass(frozen=True)
class StatisticsRequest:
    """The statistics to compute. The default is the moments."""

    moments: bool = False
    sobol: bool = False  # Shapley effects if inputs are correlated
    quantiles: Sequence[float] = ()
    pdf: bool = False
    exceed: Sequence[str] = ()  # events such as "y>3.5"
    covariance: bool = False
    outputs: Sequence[str] = ()  # names such as "y" or "u[12]"; all outputs if empty
    overrides: Sequence[str] = ()  # changes to the input distribution, such as "inputs.R.std=80"
    yield_: bool = False  # of the config's `specs`
    tolerances: bool = False  # the effect of each input's spread on the probabilities and on the yield
    failed_as: str = "unknown"  # or "event", if a failed run counts as each event and as out of specification
    optimum: bool = False  # of the config's `optimize`
    posterior: bool = False  # of a calibration; the other statistics then use it instead of the prior

    @property
    def is_posterior_only(self) -> bool:
        """Whether it asks for the posterior, and for no statistic of the outputs."""
        flags = (
            self.moments,
            self.sobol,
            self.pdf,
            self.covariance,
            self.yield_,
            self.tolerances,
            self.optimum,
        )
        return self.posterior and not (any(flags) or len(self.quantiles) or self.exceed)


def compute_statistics(
    fitted: FittedStudy, request: StatisticsRequest, extra_statistics: Sequence[Statistic] = ()
) -> Results:
    """Return the tree of `uqrun stats --json` for the statistics of `request` and `extra_statistics`."""
    if request.posterior and (request.sobol or request.tolerances):
        option = "--sobol" if request.sobol else "--tolerances"
        raise UsageError(
            f"{option} needs inputs that vary freely, and a posterior's do not. Remove it, or --posterior."
        )
    # The replicates use the threads, and BLAS rounds differently with each thread count.
    with limit_blas_threads():
        inputs = (
            apply_input_overrides(fitted, request.overrides) if request.overrides else fitted.model.inputs
        )
        optimum, design = None, None
        if not request.is_posterior_only:  # The posterior is the same for every design.
            inputs, optimum = fix_design(fitted.model, inputs, request.optimum)
            inputs, design = inputs.include_estimation_error(), get_design_values(fitted.model.inputs, inputs)
        inputs = CalibratedInputs(fitted, inputs) if request.posterior else inputs
        outputs = select_outputs(fitted.model, inputs, fitted.study.config.seed, request.outputs)
        statistics = [*_create_statistics(request, outputs), *extra_statistics]
        statistics += [Moments()] * (not statistics and not request.optimum) + ([optimum] if optimum else [])
        statistics += [NoiseShare()] * bool(fitted.model.noise_dimension)
        context, counts = AnalysisContext(outputs, optimum), fitted.study.count_by_status()
        measurement_counts = {name: len(inputs.samples[name]) for name in inputs.measured_marginals}
        results: Results = {
            "runs": {"done": counts["done"], "failed": counts["failed"]},
            "failed_probability": context.failure_probability,
            **({"changes": list(request.overrides)} if request.overrides else {}),
            **({"design": design} if design else {}),
            **({"measurements": measurement_counts} if measurement_counts else {}),
            "outputs": {name: {} for name in outputs.layout.shapes},  # Fixes their order.
        }
        with (
            scale_budgets(POSTERIOR_BUDGET_FRACTION if request.posterior else get_budget_fraction()),
            limit_budgets(inputs),
        ):
            for statistic in statistics:
                merge_results(results, statistic.compute(context))
        if isinstance(outputs, DerivedOutputs):
            withhold_undefined_statistics(results, outputs)
    results["outputs"] = {name: values for name, values in results["outputs"].items() if values}
    layout = append_quantities(fitted.model.layout, get_problem(outputs).scope.definitions)
    for name, axis_name in layout.axis_names.items():
        if name in results["outputs"]:
            results["outputs"][name]["over"] = axis_name
            results.setdefault("axes", {})[axis_name] = layout.axes[name]
    return results


def _create_statistics(request: StatisticsRequest, outputs: SelectedOutputs) -> Iterator[Statistic]:
    if isinstance(outputs.inputs, CalibratedInputs):
        yield PosteriorSummary(outputs.inputs, request.quantiles)
    if request.moments:
        yield Moments()
    if request.sobol:
        yield Sensitivities()
    if len(request.quantiles):
        yield Quantiles(request.quantiles)
    if request.pdf:
        yield Densities()
    yield from create_probability_statistics(request, outputs)
    if request.covariance:
        yield Covariance(outputs.layout)
