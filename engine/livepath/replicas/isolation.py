"""Confines a local Ray to this machine and to one scratch folder, and removes it afterwards."""

import os
import secrets
import shutil
import site
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

# A socket's path is nearly 90 bytes longer than this, and the system allows 103 or 107.
_LONGEST_TEMP_PATH = 15

_NO_PROBES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, Ray then takes loopback for its address
}
_LOCAL = {
    "RAY_worker_niceness": "0",  # at Ray's 15, replicas starve beside any other process
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill a replica that the system has room for
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Nothing reads these, and they take cores from the replicas.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "60000",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "AUTOSCALER_UPDATE_INTERVAL_S": "600",
    # Nor need these be ten times a second.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.4",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
}


def make_scratch() -> str:
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
    scratch = tempfile.mkdtemp(prefix="livepath-", dir=None if is_short else "/tmp")
    # Without this file in its HOME, Ray asks the clouds' metadata services where it is.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
    return scratch


def ray_environment(scratch: str, is_local: bool) -> dict[str, str]:
    if not is_local:
        return {**os.environ, **_NO_PROBES}
    return {
        **_LOCAL,
        **{name: value for name, value in os.environ.items() if name not in ("RAY_ADDRESS", "VLLM_API_KEY")},
        **_NO_PROBES,
        "HOME": scratch,
        "RAY_TMPDIR": scratch,  # it makes a folder in there that all may write to, so this one is private
        "PYTHONUSERBASE": site.getuserbase(),
        # Whoever can talk to Ray can run code as this user.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def clean_up(supervisor: int, scratch: str) -> None:
    """Kills every process in the supervisor's session, and their descendants, and removes `scratch`."""
    while started := _started_by(supervisor):
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=0.05)
    shutil.rmtree(scratch, ignore_errors=True)


def _started_by(supervisor: int) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == supervisor and process.status() != psutil.STATUS_ZOMBIE:
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid() and _is_alive(process)}


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
