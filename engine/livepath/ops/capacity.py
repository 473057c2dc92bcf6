"""Checks that a model's weights fit in memory, before any are read."""

from collections.abc import Iterator
from contextlib import contextmanager

from livepath.checkpoint import DRAFT_PREFIX, Weights, is_token_table
from livepath.config import EngineSettings
from livepath.errors import SettingsError
from livepath.machine import in_units, machine_memory_left, private_memory, process_memory_left
from livepath.ops.base import Ops


def weight_sizes(ops: Ops, weights: Weights) -> dict[str, int]:
    """Returns the bytes that each tensor takes once it is loaded, without those of an MTP draft."""
    names = (name for name in weights.shapes() if not name.startswith(DRAFT_PREFIX))
    return {
        name: 0 if stays_on_disk(ops, weights, name) else ops.matrix_bytes(weights.spec(name))
        for name in names
    }


def stays_on_disk(ops: Ops, weights: Weights, name: str) -> bool:
    """A GPU would have to wait for the host to read each step's rows, so it holds every table."""
    return ops.device.type == "cpu" and weights.may_stay_on_disk(name)


def require_memory(
    model: str, settings: EngineSettings, ops: Ops, weights: Weights, streams: bool = False, replicas: int = 0
) -> None:
    """Raises if the weights cannot fit.

    `streams` leaves the routed experts on disk. `replicas` counts processes that have yet to start.
    """
    sizes = weight_sizes(ops, weights)
    experts = sum(size for name, size in sizes.items() if ".experts." in name)
    sizes = {name: size for name, size in sizes.items() if not (streams and ".experts." in name)}
    each_rank = sum(sizes.values()) // settings.tensor_parallel_size
    advice = _advice(settings, experts > 0 and not streams)
    if (on_device := ops.device_memory_left()) is not None:
        if each_rank > on_device and settings.kv_cache_memory_bytes is None:
            raise SettingsError(
                f"{model} does not fit on the GPU: its weights take {in_units(each_rank)}, and "
                f"--gpu-memory-utilization {settings.gpu_memory_fraction} leaves {in_units(on_device)} "
                f"beside the room for a step. Use --tensor-parallel-size or --device cpu. {advice}"
            )
        return
    # A matrix is in memory twice while it is packed. The token tables load first, when there is room.
    largest = max((size for name, size in sizes.items() if not is_token_table(name)), default=0)
    each_rank += largest // settings.tensor_parallel_size
    if (left := process_memory_left()) and each_rank > left.size:
        raise SettingsError(
            f"{model} does not fit: loading it takes {in_units(each_rank)}, and {left}. {advice}"
        )
    each = (each_rank + (private_memory() if replicas else 0)) * settings.ranks_per_node
    if streams and replicas:
        each += min(settings.expert_cache_bytes or 0, experts)
    left = machine_memory_left(with_swap=True)
    if replicas > 1 and each <= left.size < each * replicas:
        raise SettingsError(
            f"--replicas {replicas} do not fit: each takes {in_units(each)} with its own copy of {model}, "
            f"which is {in_units(each * replicas)} in all, and {left}. "
            f"At most {left.size // each} fit. {advice}"
        )
    if each > left.size:
        raise SettingsError(f"{model} does not fit: loading it takes {in_units(each)}, and {left}. {advice}")


@contextmanager
def explaining_memory_errors(model: str, ops: Ops) -> Iterator[None]:
    """Turns an allocation failure into advice.

    `require_memory` cannot foresee every one, since a ulimit also counts what threads and the allocator
    reserve.
    """
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate memory" not in str(error):  # torch's words
            raise
        raise SettingsError(
            f"{model} does not fit: memory ran out after {in_units(ops.weight_bytes.total())} of its "
            "weights. Raise any ulimit, or use --quantization or a smaller model."
        ) from error


def _advice(settings: EngineSettings, could_stream: bool) -> str:
    options = [
        *["--expert-cache"] * (could_stream and settings.tensor_parallel_size == 1),
        *["--quantization"] * (settings.quantization != "q4_0"),
        "a smaller GGUF file",
    ]
    return f"For smaller weights, use {' or '.join(options)}."
