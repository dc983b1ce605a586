import numpy as np
import pytest

from alwpr_cli.analysis.fitted import FittedStudy
from alwpr_cli.analysis.statistics import StatisticsRequest, compute_statistics
from alwpr_cli.config import parse_config
from alwpr_cli.core.runs import Result
from alwpr_cli.study.state import StudyState
from alwpr_cli.study.store import StudyStore
from alwpr_cli.study.summary import get_status
from alwpr_cli.workflows.campaign import Campaign


class InlineStudy:
    """An adaptive study of `function` of standard normal inputs. A result of None is a failed run."""

    def __init__(self, path, function, dimension, **settings):
        inputs = {"x": {"distribution": "normal", "mean": 0, "std": 1, "count": dimension}}
        self.store, self.function = StudyStore(path, StudyState({})), function
        self.store.study.set_config(
            parse_config({"inputs": inputs, "solver": {"plugin": "inline"}, **settings})
        )
        self.campaign = Campaign(self.store)
        while runs := self.campaign.ask():
            self.campaign.tell((run, self.run_solver(run.row)) for run in runs)
        self.model, self.status = self.campaign.model, get_status(self.store.study)

    def run_solver(self, row):
        if (outputs := self.function(*row)) is None:
            return Result(failure="no convergence")
        outputs = outputs if isinstance(outputs, dict) else {"y": outputs}
        return Result({name: np.asarray(value, float) for name, value in outputs.items()})

    def compute_statistics(self, **request):
        return compute_statistics(FittedStudy(self.store.study, self.model), StatisticsRequest(**request))


@pytest.fixture
def fit_inline(tmp_path):
    def fit_study(function, dimension, max_runs, method="alwpr-gp", **sampling):
        settings = {"sampling": {"max_runs": max_runs, **sampling}, "surrogate": {"method": method}}
        return InlineStudy(tmp_path / "study.h5", function, dimension, **settings)

    return fit_study
