"""A rank other than 0: it loads its shard, and then repeats each step that rank 0 takes."""

import time
from functools import partial
from typing import NoReturn

from livepath.cache import BlockCounts, BlockSizes, blocks_for, size_cache, wanted_context
from livepath.checkpoint import using_hub_token
from livepath.config import EngineSettings
from livepath.errors import RankError, SettingsError
from livepath.graph import GraphCapturer, GraphRunner, SequenceInput
from livepath.layers import Loader, TensorParallel
from livepath.models import open_checkpoint, read_config
from livepath.ops import choose_ops, ops_for_checkpoint, require_memory
from livepath.parallel.channel import Channel, Message
from livepath.parallel.group import ProcessGroup
from livepath.parallel.plan import bind_rank, fingerprint, local_cache_layout, require_divisible
from livepath.parallel.rendezvous import RendezvousStore

_SECONDS_FOR_RANK_0_TO_NOTICE = 1.5


def run_follower(
    model_name: str,
    settings: EngineSettings,
    rank: int,
    address: str,
    channel: Channel,
    rendezvous: RendezvousStore,
) -> NoReturn:
    """Mirrors the stages of `Leader`, and then obeys its commands. The channel's thread ends the process."""

    def ask(report: Message) -> Message:
        channel.send(report)
        return channel.receive() or {}

    settings = bind_rank(settings, rank)
    with using_hub_token(settings.hf_token):
        checkpoint = open_checkpoint(model_name, settings.revision)
    ops = ops_for_checkpoint(checkpoint, choose_ops(settings), settings)
    config = require_divisible(
        checkpoint, read_config(checkpoint, settings.hf_overrides), settings.tensor_parallel_size
    )
    context = wanted_context(settings, config.context_length())
    config.fit_to(context)
    weights = checkpoint.open_weights(settings.quantization)
    require_memory(model_name, settings, ops, weights)

    ask(fingerprint(settings, ops, config, weights))
    group = ProcessGroup(rank, settings, ops, check=lambda: None, explain_failure=_explain_failure)
    group.connect(address, rendezvous, lambda entries: channel.send({"entries": entries}))
    capturer = GraphCapturer(None if settings.enforce_eager else ops.recorder)
    model = config.load(Loader(ops, weights, parallel=TensorParallel(group, ops, capturer)))
    ask({"weight_bytes": ops.weight_bytes.total()})

    layout = local_cache_layout(config, rank, group.size)
    offer, _ = size_cache(settings, BlockSizes.of(ops, layout), context, 0, ops.device_memory_left())
    sizes = ask({"blocks": list(offer)})
    blocks = BlockCounts(*sizes["blocks"])
    try:
        caches = ops.caches(layout, *blocks)
    except (MemoryError, RuntimeError) as error:
        raise SettingsError("There is no room for its KV cache. Lower --kv-cache-memory-bytes.") from error
    graph_runner = GraphRunner(
        ops,
        partial(model.forward, caches=caches),
        capturer,
        max_tokens=settings.max_num_batched_tokens,
        max_sequences=settings.max_num_seqs,
        max_blocks=blocks_for(sizes["max_model_len"]),
        decode_tokens=1 + sizes["draft_tokens"],
        has_window_pool=blocks.sliding is not None,
    )
    channel.send({"ready": True})

    while True:
        command = channel.receive() or {}
        if "spans" in command:
            graph_runner.run([SequenceInput(**span) for span in command["spans"]])
        else:
            group.broadcast(hidden := ops.empty(*command["logits"]))
            model.logits(hidden)


def _explain_failure(error: Exception) -> Exception:
    """Waits before it reports, so that rank 0 names the rank that was really lost and not this one."""
    time.sleep(_SECONDS_FOR_RANK_0_TO_NOTICE)
    return RankError(f"It could not exchange a result with the other ranks: {error}")
