"""The interface through which a statistic or a goal contributes to the page."""

from collections.abc import Iterable

from alwpr_cli.analysis.statistics import StatisticsRequest
from alwpr_cli.config import Config
from alwpr_cli.report.blocks import Block
from alwpr_cli.report.report_data import ReportData


class Topic:
    """One subject of the report, with a method for each section of the page. Override those that apply.

    Every topic in `topics.TOPICS` is called for every study, and yields nothing if `data.statistics` does
    not have its results. The methods run inside the page's Matplotlib style.
    """

    def extend_request(self, config: Config, request: StatisticsRequest) -> StatisticsRequest:
        """Return `request` with the statistics that `config` asks about. Keep what the user requested."""
        return request

    def get_questions(self, data: ReportData) -> Iterable[str]:
        """Yield the questions that open the page, each a sentence."""
        return ()

    def get_findings(self, data: ReportData) -> Iterable[Block]:
        """Yield the headline answers to those questions, and warnings that must be read with them."""
        return ()

    def describe_answer(self, data: ReportData) -> Iterable[Block]:
        """Yield the tables and plots that follow the findings of all topics."""
        return ()

    def describe_drivers(self, data: ReportData) -> Iterable[Block]:
        """Yield the blocks of "What drives the answer"."""
        return ()

    def describe_evidence(self, data: ReportData) -> Iterable[Block]:
        """Yield the blocks of "Why to trust it"."""
        return ()

    def describe_setup(self, data: ReportData) -> Iterable[Block]:
        """Yield the blocks of "The study", which closes the page."""
        return ()
