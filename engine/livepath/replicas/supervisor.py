"""The supervisor: Ray's driver process. It deploys the replicas, reports their status, and cleans up.

It is separate from the proxy so that it can clean up after the proxy gets SIGKILL, and so that Ray's signal
handlers, process group and HOME do not affect the proxy.
"""

import os
import secrets
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import psutil
import ray
from ray import serve
from ray.serve.exceptions import RayServeException
from ray.util import placement_group, remove_placement_group

from livepath.errors import LivepathError
from livepath.replicas.messages import DeploymentSpec, ReplicaStatus, StatusReport
from livepath.replicas.replica import Replica
from livepath.replicas.resources import cluster_cpus, local_cpus

_CLEAN_UP = "import os, sys, livepath.replicas.isolation as f; f.clean_up(os.getpid(), sys.argv[1])"
_SECONDS_BETWEEN_REPORTS = 2.0
_SECONDS_WHILE_LOADING = 0.2
_SECONDS_TO_ANSWER = 5
_SECONDS_TO_RESERVE = 3
_OBJECT_STORE_BYTES = 80 << 20  # about Ray's minimum; no request goes through it
# Ends an application's name if Livepath started Ray Serve. The last such application stops it again.
_HOST_MARK = "-host"


def main() -> None:
    descriptor, scratch = sys.argv[1:]
    proxy = Connection(int(descriptor))
    os.set_inheritable(proxy.fileno(), False)
    try:
        spec: DeploymentSpec = proxy.recv()
        with _deployed(spec, _connect(spec)) as name:
            _watch(name, spec.scale.replicas, proxy)
    except (EOFError, BrokenPipeError):
        pass
    except Exception as error:
        traceback.print_exc()
        with suppress(OSError):
            proxy.send(str(error) if isinstance(error, LivepathError) else f"Ray failed: {error}")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # The cleanup runs after an exec, because Ray ends its driver as soon as its other processes die.
        os.execv(sys.executable, [sys.executable, "-P", "-c", _CLEAN_UP, scratch])


def _connect(spec: DeploymentSpec) -> int:
    """Returns how many of Ray's CPUs each replica takes."""
    if spec.scale.ray_address:
        # Without a node on this machine, `ray.init` waits for a minute and then fails without saying why.
        if not any(each.info["name"] == "raylet" for each in psutil.process_iter(["name"])):
            raise LivepathError(
                f"--ray-address {spec.scale.ray_address} needs this machine to be in the cluster, and no "
                "Ray node runs here. Start one with `ray start`, or leave the flag out for a local Ray."
            )
        ray.init(spec.scale.ray_address, log_to_driver=False)
        return _cpus_on_cluster(spec)
    cpus = local_cpus(spec)
    ray.init(
        "local",
        num_cpus=cpus * spec.scale.replicas,
        num_gpus=None if spec.gpus else 0,
        resources={"TPU": 0},  # on finding one, Ray would ask the cloud's metadata service about it
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
    )
    if spec.gpus:
        cluster_cpus(spec, [ray.cluster_resources()], ray.cluster_resources())
    return cpus


def _cpus_on_cluster(spec: DeploymentSpec) -> int:
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    free, total = ray.available_resources(), ray.cluster_resources()
    if len(nodes) == 1 or all(free.get(kind) == total.get(kind) for kind in ("CPU", "GPU")):
        return cluster_cpus(spec, nodes, free)
    return cluster_cpus(spec, nodes, free, partial(_can_reserve, spec))


def _can_reserve(spec: DeploymentSpec, cpus: int) -> bool:
    """Ray's public API does not say what is free on each node, but a placement group finds out."""
    group = placement_group([{"CPU": cpus, "GPU": spec.gpus}] * spec.scale.replicas)
    try:
        return bool(group.wait(_SECONDS_TO_RESERVE))
    finally:
        remove_placement_group(group)


@contextmanager
def _deployed(spec: DeploymentSpec, cpus: int) -> Iterator[str]:
    """Yields the application's name. It has no route, because the proxy takes the place of Serve's proxy."""
    actors = ray.util.list_named_actors(all_namespaces=True)
    was_running = {"name": "SERVE_CONTROLLER_ACTOR", "namespace": "serve"} in actors
    is_host = not was_running or any(
        other.startswith("livepath-") and other.endswith(_HOST_MARK) for other in serve.status().applications
    )
    name = f"livepath-{secrets.token_hex(4)}{_HOST_MARK if is_host else ''}"
    deployment = serve.deployment(
        Replica,
        num_replicas=spec.scale.replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": spec.gpus},
        health_check_period_s=2,
        health_check_timeout_s=15,  # Ray Serve replaces a replica after three failures in a row
        max_constructor_retry_count=3,
        graceful_shutdown_wait_loop_s=0,  # the proxy has drained by then
        graceful_shutdown_timeout_s=2,
        logging_config={"enable_access_log": False},
    )
    try:
        if not was_running:
            serve.start(proxy_location="Disabled")
        target = serve.RunTarget(deployment.bind(spec, cpus), name, route_prefix=None)
        serve.run_many([target], wait_for_applications_running=False)
        yield name
    finally:
        if spec.scale.ray_address:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            serve.delete(name)
            if is_host and not serve.status().applications:
                serve.shutdown()
            ray.shutdown()


def _watch(name: str, replicas: int, proxy: Connection) -> None:
    """Sends the proxy a status report every few seconds, until the proxy closes the connection."""
    handle = serve.get_deployment_handle(Replica.__name__, name)
    is_leaving = False
    while True:
        report = _collect_statuses(handle)
        proxy.send(report)
        if is_leaving:  # that report carried the last of the log
            return
        if len(report.replicas) < replicas:
            _check_deployment(name)
        all_ready = sum(status.port is not None for status in report.replicas) >= replicas
        is_leaving = proxy.poll(_SECONDS_BETWEEN_REPORTS if all_ready else _SECONDS_WHILE_LOADING)


def _collect_statuses(handle: Any) -> StatusReport:
    try:
        answers = handle.broadcast("status").results(timeout_s=_SECONDS_TO_ANSWER, return_exceptions=True)
    except RayServeException:  # none is running
        return StatusReport([], True)
    except TimeoutError:
        return StatusReport([], False)
    replicas = [answer for answer in answers if isinstance(answer, ReplicaStatus)]
    return StatusReport(
        replicas, all(isinstance(each, ReplicaStatus | ray.exceptions.ActorDiedError) for each in answers)
    )


def _check_deployment(name: str) -> None:
    application = serve.status().applications.get(name)
    if application is None:
        raise LivepathError(f"The application {name} was deleted from Ray Serve.")
    if application.status == "DEPLOY_FAILED":
        reasons = [application.message, *(each.message for each in application.deployments.values())]
        raise LivepathError(f"Ray Serve could not start the replicas: {' '.join(reasons)}")
