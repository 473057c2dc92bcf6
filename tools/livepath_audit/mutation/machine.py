"""What this machine is, for evidence, and whether it meets a gate's needs."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

from livepath_audit.mutation.model import Machine


def describe_machine() -> Machine:
    cpu_info = Path("/proc/cpuinfo")
    model = (
        re.search(r"^model name\s*: (.*)", cpu_info.read_text(), re.MULTILINE) if cpu_info.exists() else None
    )
    return Machine(
        platform.system(), platform.machine(), model[1] if model else platform.processor(), _gpus()
    )


def missing_needs(needs: tuple[str, ...], machine: Machine) -> list[str]:
    """A need is `gpu`, or the name of a program on the PATH."""
    return [need for need in needs if not (machine.gpus if need == "gpu" else shutil.which(need))]


def _gpus() -> list[dict[str, str]]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        rows = subprocess.run(
            query, capture_output=True, text=True, check=True, timeout=30
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []
    return [
        {"name": name.strip(), "driver": driver.strip()}
        for name, _, driver in (r.rpartition(",") for r in rows)
        if name
    ]
