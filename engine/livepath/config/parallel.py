"""The settings of tensor parallelism."""

import os
from dataclasses import dataclass

from livepath.config.fields import Settings, setting, spellings
from livepath.config.secrets import check_secret
from livepath.errors import SettingsError

_SECRET_VARIABLE = "LIVEPATH_DISTRIBUTED_SECRET"
_SHORTEST_SECRET = 16


@dataclass(frozen=True, kw_only=True)
class ParallelSettings(Settings):
    heading = "Tensor parallelism"

    tensor_parallel_size: int = setting(
        1, "Number of ranks that share the model, over all nodes.", bounds=(1, 256), aliases=("-tp",)
    )
    nnodes: int = setting(1, "Number of hosts that the ranks run on.", bounds=(1, 256))
    node_rank: int = setting(
        0, "Number of this host. Node 0 serves, and the others take --headless.", bounds=(0, 255)
    )
    master_addr: str = setting("127.0.0.1", "Address at which the others reach node 0.", metavar="ADDRESS")
    master_port: int = setting(29501, "Port on which node 0 waits for the others.", bounds=(1, 65535))
    distributed_secret: str | None = setting(
        None,
        f"Shared secret that a node needs to join, of {_SHORTEST_SECRET} characters or more.",
        shown_default=f"${_SECRET_VARIABLE}",
        secret=True,
        changes_answers=False,
    )
    distributed_executor_backend: str | None = setting(
        None, "How ranks run. The only value is mp: each rank is a process."
    )
    distributed_timeout_seconds: int = setting(
        30, "Seconds of silence after which a rank counts as lost.", bounds=(1, 86_400)
    )
    distributed_join_seconds: int = setting(
        600, "Seconds that nodes wait for each other to start.", bounds=(1, 86_400)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tensor_parallel_size % self.nnodes:
            raise SettingsError(
                f"{spellings('nnodes')} of {self.nnodes} does not divide --tensor-parallel-size "
                f"{self.tensor_parallel_size}, which counts the ranks of all the nodes."
            )
        if self.node_rank >= self.nnodes:
            raise SettingsError(
                f"{spellings('node_rank')} must be an integer from 0 to {self.nnodes - 1}, below --nnodes; "
                f"got {self.node_rank}"
            )
        if self.distributed_executor_backend not in (None, "mp"):
            raise SettingsError(
                f"{spellings('distributed_executor_backend')} must be mp; got "
                f"{self.distributed_executor_backend!r}. For several hosts, use --nnodes."
            )
        if self.master_addr in ("", "0.0.0.0", "::"):
            raise SettingsError(
                f"{spellings('master_addr')} must be an address at which the other nodes reach node 0; "
                f"got {self.master_addr!r}"
            )

    @property
    def ranks_per_node(self) -> int:
        return self.tensor_parallel_size // self.nnodes

    def group_secret(self) -> str:
        """The secret that each node must prove it knows, without the line break that a file may add."""
        source, secret = spellings("distributed_secret"), self.distributed_secret
        if secret is None:
            source, secret = _SECRET_VARIABLE, os.environ.get(_SECRET_VARIABLE)
        if not isinstance(secret, str):
            raise SettingsError(
                f"--nnodes {self.nnodes} needs a secret, so that no other host can join. Make one with "
                f"`openssl rand -hex 32`, and give it to every node in {_SECRET_VARIABLE} "
                "or --distributed-secret."
            )
        check_secret(secret := secret.strip(), source)
        if len(secret) < _SHORTEST_SECRET:
            raise SettingsError(f"{source} must have at least {_SHORTEST_SECRET} characters.")
        return secret
