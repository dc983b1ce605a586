"""The topics of the report."""

from alwpr_cli.report.accuracy_topic import AccuracyTopic, DiagnosticsTopic
from alwpr_cli.report.calibration_topic import CalibrationTopic
from alwpr_cli.report.distribution_topic import DistributionTopic
from alwpr_cli.report.event_topic import EventTopic
from alwpr_cli.report.input_topic import InputTopic
from alwpr_cli.report.optimum_topic import OptimumTopic
from alwpr_cli.report.setup_topic import ProvenanceTopic, SetupTopic
from alwpr_cli.report.topic import Topic

# In the order of their blocks within each section, so a goal's topic comes before the distributions.
TOPICS: list[Topic] = [
    CalibrationTopic(),
    OptimumTopic(),
    AccuracyTopic(),
    EventTopic(),
    DistributionTopic(),
    DiagnosticsTopic(),
    SetupTopic(),
    InputTopic(),
    ProvenanceTopic(),
]
