"""The inputs and the provenance of the study."""

from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version
from typing import Any

from alwpr_cli.report.blocks import Block, Table, join_names
from alwpr_cli.report.report_data import ReportData
from alwpr_cli.report.topic import Topic

# A longer list of a parameter's values is abridged.
MAX_LISTED_VALUE_COUNT = 12
SOLVER_LABELS = {
    "command": "command",
    "python": "Python function",
    "plugin": "plugin",
    "umbridge": "UM-Bridge model at",
}


class SetupTopic(Topic):
    def describe_setup(self, data: ReportData) -> Iterator[Block]:
        rows = [
            [
                data.format_label(name),
                settings.get("distribution", "design"),
                _format_setting(
                    {
                        k: v
                        for k, v in settings.get("design", settings).items()
                        if k not in ("distribution", "unit")
                    }
                ),
            ]
            for name, settings in data.study.settings["inputs"].items()
        ]
        rows += [[f"{a}, {b}", "rank correlation", f"{value:g}"] for a, b, value in data.config.correlations]
        yield Table("Inputs", ["Input", "Distribution", "Parameters"], rows)
        yield Table("Derived quantities", ["Name", "Definition"], [*(data.config.derived or {}).items()])


class ProvenanceTopic(Topic):
    def describe_setup(self, data: ReportData) -> Iterator[Block]:
        # Unlike the config, the stored settings have no secrets.
        solver = data.study.settings.get("solver") or {}
        rows = [
            ["Date", f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"],
            *(["Solver", f"{label} {solver[key]}"] for key, label in SOLVER_LABELS.items() if key in solver),
            *([["Solver", "external"]] if not solver else []),
            *([["Imported runs", join_names(data.config.data)]] if data.config.data else []),
            ["Study", f"{data.path.name}, seed {data.config.seed}"],
            ["Surrogate", data.status["method"]],
            ["Version", f"uqrun {version('alwpr-cli')}"],
        ]
        yield Table("Provenance", [], rows)


def _format_setting(value: Any) -> str:
    """Format JSON data of the config, as in "mean 2, field (length 0.4)"."""
    match value:
        case dict():
            template = {
                key: "{} ({})" if isinstance(item, dict | list) else "{} {}" for key, item in value.items()
            }
            return ", ".join(template[key].format(key, _format_setting(item)) for key, item in value.items())
        case list():
            return join_names([*map(_format_setting, value)], MAX_LISTED_VALUE_COUNT)
    return f"{value:.10g}" if isinstance(value, float) else str(value)
