"""A rank other than 0: it loads its shard, and then repeats each step that rank 0 takes."""

import time
from functools import partial
from typing import NoReturn

from livepath.cache import blocks_for, size_cache, wanted_context
from livepath.checkpoint import open_checkpoint
from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.graph import Driver, Seam, Span
from livepath.layers import Loader, Shard
from livepath.models import read_config
from livepath.ops import Caches, choose_ops, require_room, suited_to
from livepath.parallel.board import Board
from livepath.parallel.group import Group
from livepath.parallel.link import Link, Message
from livepath.parallel.plan import identity, own_cache, require_divisible, take_place

_SECONDS_FOR_RANK_0_TO_NOTICE = 1.5


def follow(
    model_name: str, settings: EngineSettings, rank: int, address: str, link: Link, board: Board
) -> NoReturn:
    """It goes through the steps of `Leader`. The link's thread ends the process."""

    def ask(report: Message) -> Message:
        link.send(report)
        return link.receive() or {}

    settings = take_place(settings, rank)
    checkpoint = open_checkpoint(model_name, settings.revision)
    ops = suited_to(checkpoint, choose_ops(settings), settings)
    config = require_divisible(
        checkpoint, read_config(checkpoint, settings.hf_overrides), settings.tensor_parallel_size
    )
    context = wanted_context(settings, config.context_length())
    weights = checkpoint.open_weights(settings.quantization)
    require_room(model_name, settings, ops, weights)

    ask(identity(settings, ops, config, weights))
    group = Group(rank, settings, ops, check=lambda: None, blame=_blame)
    group.connect(address, board, lambda entries: link.send({"entries": entries}))
    seam = Seam(None if settings.enforce_eager else ops.recorder)
    model = config.load(Loader(ops, weights, shard=Shard(group, ops, seam)))
    ask({"weight_bytes": ops.weight_bytes.total()})

    shape = own_cache(config, rank, group.size)
    blocks, _ = size_cache(settings, ops.cache_block_bytes(shape), context, 0, ops.device_memory_left())
    sizes = ask({"blocks": blocks})
    try:
        caches = Caches(ops.cache(shape, sizes["blocks"]), [])
    except (MemoryError, RuntimeError) as error:
        raise SettingsError("There is no room for its KV cache. Lower --kv-cache-memory-bytes.") from error
    driver = Driver(
        ops,
        partial(model.forward, caches=caches),
        seam,
        max_tokens=settings.max_num_batched_tokens,
        max_sequences=settings.max_num_seqs,
        max_blocks=blocks_for(sizes["max_model_len"]),
        decode_tokens=1 + sizes["draft_tokens"],
    )
    link.send({"ready": True})

    while True:
        command = link.receive() or {}
        if "spans" in command:
            model.run(driver, [Span(*span) for span in command["spans"]], caches)
        else:
            group.broadcast(hidden := ops.empty(*command["logits"]))
            model.logits(hidden)


def _blame(error: Exception) -> Exception:
    """Most likely another rank has gone, and rank 0 should name that one and not this."""
    time.sleep(_SECONDS_FOR_RANK_0_TO_NOTICE)
    return RankError(f"It could not exchange a result with the other ranks: {error}")
