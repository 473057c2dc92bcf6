"""Divides cores and memory between replicas."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from livepath.errors import SettingsError
from livepath.machine import usable_cores
from livepath.replicas.messages import DeploymentSpec


def local_cpus(spec: DeploymentSpec) -> int:
    """The CPUs for each replica on a local Ray. It is at least one for each rank, however few the cores."""
    ranks = spec.engine.tensor_parallel_size
    return ranks * (spec.engine.threads or max(1, usable_cores() // (spec.scale.replicas * ranks)))


def cluster_cpus(
    spec: DeploymentSpec,
    nodes: Sequence[dict[str, float]],
    free: dict[str, float],
    can_reserve: Callable[[int], bool] = lambda cpus: True,
) -> int:
    """The CPUs for each replica on a cluster: what --threads asks for, or else the most that fit.

    `nodes` has each node's resources, and `free` has what is unused in the whole cluster.
    """
    wanted, threads, ranks = spec.scale.replicas, spec.engine.threads, spec.engine.tensor_parallel_size

    def capacity(resources: dict[str, float], cpus: int) -> int:
        by_cpus = int(resources.get("CPU", 0) // cpus)
        return min(by_cpus, int(resources.get("GPU", 0) // spec.gpus)) if spec.gpus else by_cpus

    def fits(cpus: int) -> bool:
        on_nodes = sum(capacity(node, cpus) for node in nodes)
        return min(on_nodes, capacity(free, cpus)) >= wanted and can_reserve(cpus)

    total = int(free.get("CPU", 0))
    options = [threads * ranks] if threads else range(total // wanted, ranks - 1, -1)
    if (first := bisect_left(options, True, key=fits)) < len(options):
        return options[first]
    needs = f"{(threads or 1) * ranks} CPUs (--threads)" + (f" and {spec.gpus} GPUs" if spec.gpus else "")
    raise SettingsError(
        f"--replicas {wanted} do not fit: each needs {needs} on one node, and Ray has {total} CPUs "
        f"and {free.get('GPU', 0):g} GPUs free."
    )


def share_of_machine(spec: DeploymentSpec, rank: int, cpus: int, node_cpus: int) -> DeploymentSpec:
    """The spec with the threads, memory and seed of one replica, which has `cpus` of its node's CPUs."""
    engine, sharers = spec.engine, max(1, min(spec.scale.replicas, node_cpus // cpus))
    cores = min(cpus, usable_cores() * cpus // node_cpus)  # Ray counts both threads of a core
    threads = engine.threads or max(1, cores // engine.tensor_parallel_size)
    utilization = engine.gpu_memory_utilization
    if utilization and not spec.gpus:  # a GPU is the replica's own
        utilization = max(0.001, utilization / sharers)
    engine = replace(
        engine,
        # Left at auto, it would take a GPU that Ray has not set aside for it.
        device="cpu" if engine.device == "auto" and not spec.gpus else engine.device,
        threads=threads,
        memory_share=max(0.001, engine.memory_share / sharers),
        gpu_memory_utilization=utilization,
        seed=(engine.seed + rank) % (1 << 64),  # or replicas would draw the same samples
    )
    return replace(spec, engine=engine, speech=replace(spec.speech, threads=threads))
