"""The `sampling` section."""

from typing import Annotated

from pydantic import Field

from alwpr_cli.config.section import Count, Positive, Section

# Ten times the largest study that the methods are timed on.
MAX_RUNS = 100_000


class Sampling(Section):
    max_runs: Annotated[Count, Field(le=MAX_RUNS)] | None = None
    """Solver calls, failed ones included. Never exceeded."""
    tolerance: Positive | None = None
    """Stop once the RMS error over the standard deviation is shown to be below this, for every output."""
    exceed: str | list[str] | None = None
    """Spend the runs on the probability of each event, as in 'y>3.5'. `tolerance` is its relative error."""
    initial: Count | None = None
    """The number of runs in the initial space-filling design."""
    batch: Count | None = None
    """Runs between updates of the surrogate."""
    candidates: Annotated[Count, Field(le=10 * MAX_RUNS)] | None = None
    """The number of samples of the input distribution that each batch is selected from."""

    @property
    def events(self) -> list[str]:
        """The texts of `exceed`, whether it is one event or a list."""
        return [self.exceed] if isinstance(self.exceed, str) else self.exceed or []
