"""The parallel layout of Chen and Zabaras: the models of separate outputs live on MPI ranks of their own."""

import logging
from collections.abc import Sequence
from typing import Any

from alwpr_cli.config import Config
from alwpr_cli.execution.cluster.mpi import Follower, Leader
from alwpr_cli.surrogates.model import get_surrogate_class
from alwpr_cli.surrogates.protocol import ShardPlacement

logger = logging.getLogger(__name__)


class ModelRanks:
    """Calls a method of each shard on its rank. A rank caches the shard that it last received or returned."""

    def __init__(self, leader: Leader, rank_count: int) -> None:
        self._leader = leader
        self._ranks, leader.unassigned_ranks = (
            leader.unassigned_ranks[:rank_count],
            leader.unassigned_ranks[rank_count:],
        )
        self._cached_shards: Sequence[Any] = [None] * rank_count

    def __call__(
        self, shards: Sequence[Any], method_name: str, arguments: Sequence[tuple[Any, ...]]
    ) -> list[Any]:
        futures = [
            self._leader.submit_call(
                rank, _call_shard, None if shard is cached else shard, method_name, values
            )
            for rank, shard, cached, values in zip(
                self._ranks, shards, self._cached_shards, arguments, strict=True
            )
        ]
        results = [future.result() for future in futures]
        self._cached_shards = results if type(results[0]) is type(shards[0]) else shards
        return results


def _call_shard(rank: Follower, shard: Any, method_name: str, arguments: tuple[Any, ...]) -> Any:
    shard = shard or rank.persistent_state
    result = getattr(shard, method_name)(*arguments)
    rank.persistent_state = result if type(result) is type(shard) else shard
    return result


def create_placement(config: Config, leader: Leader | None) -> ShardPlacement:
    """Reserve `execution.model_ranks` of the leader's ranks for the surrogate's shards."""
    rank_count, keys = config.execution.model_ranks, ("execution", "model_ranks")
    if not rank_count:
        return ShardPlacement()
    if not get_surrogate_class(config).uses_shards:
        message = f"the method {config.surrogate.method} has no separate model per output. Remove this key."
        raise config.make_error(message, *keys)
    if leader is None:
        logger.info(
            "There is no MPI launcher, so the models stay in this process despite execution.model_ranks."
        )
        return ShardPlacement()
    if leader.rank_count < (required_count := 1 + rank_count + bool(config.solver)):
        message = (
            f"with the leader and the solver this needs {required_count} ranks, not {leader.rank_count}."
        )
        raise config.make_error(f"{message} Start more, or lower this.", *keys)
    return ShardPlacement(rank_count, ModelRanks(leader, rank_count))
