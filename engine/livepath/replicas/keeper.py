"""The process that talks to Ray. It deploys the replicas, reports on them, and clears up after the front.

It is apart from the front so that it outlives a SIGKILL, and so that Ray's signal handlers, process group and
HOME are not the front's.
"""

import os
import secrets
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

import ray
from ray import serve
from ray._private.services import find_node_ids
from ray._private.state import available_resources_per_node
from ray.serve.exceptions import RayServeException

from livepath.errors import LivepathError
from livepath.replicas.messages import Order, Report, Roll
from livepath.replicas.replica import Replica
from livepath.replicas.shares import cluster_cpus, local_cpus

_CLEAR_UP = "import os, sys, livepath.replicas.footprint as f; f.clear_up(os.getpid(), sys.argv[1])"
_SECONDS_BETWEEN_ROLLS = 2.0
_SECONDS_WHILE_LOADING = 0.2
_SECONDS_TO_ANSWER = 5
_OBJECT_STORE_BYTES = 80 << 20  # about Ray's least; no request goes through it
# Ends the name of an application whose server is to stop Ray Serve, if it is the last there.
_HOST_MARK = "-host"


def main() -> None:
    descriptor, scratch = sys.argv[1:]
    front = Connection(int(descriptor))
    os.set_inheritable(front.fileno(), False)
    try:
        order: Order = front.recv()
        with _deployed(order, _connect(order)) as name:
            _watch(name, order.scale.replicas, front)
    except (EOFError, BrokenPipeError):
        pass
    except Exception as error:
        traceback.print_exc()
        with suppress(OSError):
            front.send(str(error) if isinstance(error, LivepathError) else f"Ray failed: {error}")
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        # As another program, because Ray ends this one as soon as its own processes begin to go.
        os.execv(sys.executable, [sys.executable, "-P", "-c", _CLEAR_UP, scratch])


def _connect(order: Order) -> int:
    """Returns how many of Ray's CPUs each replica takes."""
    if order.scale.ray_address:
        if not find_node_ids():  # Ray would wait a minute for one, and then not say what it had lacked
            raise LivepathError(
                f"--ray-address {order.scale.ray_address} needs this machine to be in the cluster, and no "
                "Ray node runs here. Start one with `ray start`, or leave the flag out for a local Ray."
            )
        ray.init(order.scale.ray_address, log_to_driver=False)
        return cluster_cpus(order, list(available_resources_per_node().values()))
    cpus = local_cpus(order)
    ray.init(
        "local",
        num_cpus=cpus * order.scale.replicas,
        num_gpus=None if order.gpus else 0,
        resources={"TPU": 0},  # on finding one, Ray would ask the cloud's metadata service about it
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
    )
    if order.gpus:
        cluster_cpus(order, [ray.cluster_resources()])
    return cpus


@contextmanager
def _deployed(order: Order, cpus: int) -> Iterator[str]:
    """Yields the application's name. It has no route, because the front takes the place of Serve's proxy."""
    actors = ray.util.list_named_actors(all_namespaces=True)
    was_running = {"name": "SERVE_CONTROLLER_ACTOR", "namespace": "serve"} in actors
    is_host = not was_running or any(
        other.startswith("livepath-") and other.endswith(_HOST_MARK) for other in serve.status().applications
    )
    name = f"livepath-{secrets.token_hex(4)}{_HOST_MARK if is_host else ''}"
    deployment = serve.deployment(
        Replica,
        num_replicas=order.scale.replicas,
        ray_actor_options={"num_cpus": cpus, "num_gpus": order.gpus},
        health_check_period_s=2,
        max_constructor_retry_count=3,
        graceful_shutdown_wait_loop_s=0,  # the front has drained by then
        graceful_shutdown_timeout_s=2,
        logging_config={"enable_access_log": False},
    )
    try:
        if not was_running:
            serve.start(proxy_location="Disabled")
        target = serve.RunTarget(deployment.bind(order, cpus), name, route_prefix=None)
        serve.run_many([target], wait_for_applications_running=False)
        yield name
    finally:
        if order.scale.ray_address:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            serve.delete(name)
            if is_host and not serve.status().applications:
                serve.shutdown()
            ray.shutdown()


def _watch(name: str, replicas: int, front: Connection) -> None:
    """Until the front has gone, or has nothing more to say."""
    handle = serve.get_deployment_handle(Replica.__name__, name)
    is_leaving = False
    while True:
        roll = _call_roll(handle)
        front.send(roll)
        if is_leaving:  # that roll carried the last of the log
            return
        if len(roll.reports) < replicas:
            _check_deployment(name)
        is_whole = sum(report.port is not None for report in roll.reports) >= replicas
        is_leaving = front.poll(_SECONDS_BETWEEN_ROLLS if is_whole else _SECONDS_WHILE_LOADING)


def _call_roll(handle: Any) -> Roll:
    try:
        answers = handle.broadcast("report").results(timeout_s=_SECONDS_TO_ANSWER, return_exceptions=True)
    except RayServeException:  # none is running
        return Roll([], True)
    except TimeoutError:
        return Roll([], False)
    reports = [answer for answer in answers if isinstance(answer, Report)]
    return Roll(reports, all(isinstance(each, Report | ray.exceptions.ActorDiedError) for each in answers))


def _check_deployment(name: str) -> None:
    application = serve.status().applications.get(name)
    if application is None:
        raise LivepathError(f"The application {name} was deleted from Ray Serve.")
    if application.status == "DEPLOY_FAILED":
        reasons = [application.message, *(each.message for each in application.deployments.values())]
        raise LivepathError(f"Ray Serve could not start the replicas: {' '.join(reasons)}")
