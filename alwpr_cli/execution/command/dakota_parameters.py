"""Dakota's parameters file, in the standard, APREPRO and JSON formats."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

# Dakota's column widths, for its default precision of 15 decimals.
_INDENT_WIDTH = 20
_APREPRO_NAME_WIDTH = 15
_VALUE_WIDTH = 22
_APREPRO_TAGS = {
    "variables": "DAKOTA_VARS",
    "functions": "DAKOTA_FNS",
    "derivative_variables": "DAKOTA_DER_VARS",
    "analysis_components": "DAKOTA_AN_COMPS",
    "eval_id": "DAKOTA_EVAL_ID",
    "metadata": "DAKOTA_METADATA",
}

type _Entry = tuple[str, int | float | str]  # a tag and its value


@dataclass(frozen=True)
class Parameters:
    """The content of one parameters file."""

    variables: dict[str, int | float | str]  # by label, in Dakota's order
    function_labels: list[str]
    active_set: int  # the same for every function
    derivative_labels: list[str]  # of the continuous `variables` that vary
    driver: str
    analysis_components: tuple[str, ...]
    evaluation_id: int
    metadata_labels: tuple[str, ...]

    def format_file(self, file_format: str) -> str:
        """Return the text of the file in `file_format`, a value of `solver.parameters_format`."""
        if file_format == "json":
            return self._format_json()
        format_line = _format_aprepro_line if file_format == "aprepro" else _format_standard_line
        tags = _APREPRO_TAGS if file_format == "aprepro" else {}
        return "".join(format_line(*entry) for entry in self._iterate_entries(tags))

    def _get_derivative_positions(self) -> dict[str, int]:
        """Return the position in `variables`, from 1, of each derivative variable."""
        positions = {label: position for position, label in enumerate(self.variables, 1)}
        return {label: positions[label] for label in self.derivative_labels}

    def _iterate_entries(self, block_tags: dict[str, str]) -> Iterator[_Entry]:
        blocks: dict[str, list[_Entry]] = {
            "variables": list(self.variables.items()),
            "functions": [
                (f"ASV_{index}:{label}", self.active_set)
                for index, label in enumerate(self.function_labels, 1)
            ],
            "derivative_variables": [
                (f"DVV_{index}:{label}", position)
                for index, (label, position) in enumerate(self._get_derivative_positions().items(), 1)
            ],
            "analysis_components": [
                (f"AC_{index}:{self.driver}", text) for index, text in enumerate(self.analysis_components, 1)
            ],
            "eval_id": [],
            "metadata": [(f"MD_{index}", label) for index, label in enumerate(self.metadata_labels, 1)],
        }
        for tag, entries in blocks.items():
            yield block_tags.get(tag, tag), self.evaluation_id if tag == "eval_id" else len(entries)
            yield from entries

    def _format_json(self) -> str:
        content = {
            "variables": [{"label": label, "value": value} for label, value in self.variables.items()],
            "responses": [{"label": label, "active_set": self.active_set} for label in self.function_labels],
            "derivative_variables": list(self._get_derivative_positions().values()),
            "analysis_components": [
                {"driver": self.driver, "component": text} for text in self.analysis_components
            ],
            "eval_id": str(self.evaluation_id),
            "metadata": self.metadata_labels,
        }
        return json.dumps(content, indent=4, sort_keys=True, ensure_ascii=False) + "\n"


def _format_value(value: int | float | str) -> str:
    return f"{value:.15e}" if isinstance(value, float) else str(value)


def _format_standard_line(tag: str, value: int | float | str) -> str:
    return f"{'':{_INDENT_WIDTH}} {_format_value(value):>{_VALUE_WIDTH}} {tag}\n"


def _format_aprepro_line(tag: str, value: int | float | str) -> str:
    # Dakota aligns the opening quote of a string, not its end.
    opening, rest = ('"', f'{value}"') if isinstance(value, str) else (_format_value(value), "")
    return f"{'':{_INDENT_WIDTH}}{{ {tag:{_APREPRO_NAME_WIDTH}} = {opening:>{_VALUE_WIDTH}}{rest} }}\n"
