"""How cores and memory are shared out between replicas."""

from collections.abc import Sequence
from dataclasses import replace

from livepath.errors import SettingsError
from livepath.machine import usable_cores
from livepath.replicas.messages import Order


def local_cpus(order: Order) -> int:
    """For each replica. They take turns if they outnumber the cores."""
    ranks = order.engine.tensor_parallel_size
    return ranks * (order.engine.threads or max(1, usable_cores() // (order.scale.replicas * ranks)))


def cluster_cpus(order: Order, free: Sequence[dict[str, float]]) -> int:
    """The most for each replica, or --threads, with which they all fit in what the nodes have free."""
    wanted, threads, ranks = order.scale.replicas, order.engine.threads, order.engine.tensor_parallel_size

    def places(node: dict[str, float], cpus: int) -> int:
        by_cpus = int(node.get("CPU", 0) // cpus)
        return min(by_cpus, int(node.get("GPU", 0) // order.gpus)) if order.gpus else by_cpus

    total = int(sum(node.get("CPU", 0) for node in free))
    for cpus in [threads * ranks] if threads else range(total // wanted, ranks - 1, -1):
        if sum(places(node, cpus) for node in free) >= wanted:
            return cpus
    needs = f"{(threads or 1) * ranks} CPUs (--threads)" + (f" and {order.gpus} GPUs" if order.gpus else "")
    gpus = sum(node.get("GPU", 0) for node in free)
    raise SettingsError(
        f"--replicas {wanted} do not fit: each needs {needs} on one node, and Ray has {total} CPUs "
        f"and {gpus:g} GPUs free."
    )


def share_of_machine(order: Order, rank: int, cpus: int, node_cpus: int) -> Order:
    """The order as one replica carries it out, holding `cpus` of the CPUs that Ray counts on its node."""
    engine, sharers = order.engine, max(1, min(order.scale.replicas, node_cpus // cpus))
    cores = min(cpus, usable_cores() * cpus // node_cpus)  # Ray counts both threads of a core
    threads = engine.threads or max(1, cores // engine.tensor_parallel_size)
    utilization = engine.gpu_memory_utilization
    if utilization and not order.gpus:  # a GPU is the replica's own
        utilization = max(0.001, utilization / sharers)
    engine = replace(
        engine,
        # Left at auto, it would take a GPU that Ray has not set aside for it.
        device="cpu" if engine.device == "auto" and not order.gpus else engine.device,
        threads=threads,
        memory_share=max(0.001, engine.memory_share / sharers),
        gpu_memory_utilization=utilization,
        seed=(engine.seed + rank) % (1 << 64),  # or replicas would draw the same samples
    )
    return replace(order, engine=engine, speech=replace(order.speech, threads=threads))
