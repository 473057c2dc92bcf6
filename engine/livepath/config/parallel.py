"""Where a model's tensor-parallel ranks run. `EngineSettings` has these among its own."""

import os
from dataclasses import dataclass, field

from livepath.config.checks import check_range, spellings
from livepath.config.secrets import check_secret
from livepath.config.speculation import SpeculationSettings
from livepath.errors import SettingsError

_SECRET_VARIABLE = "LIVEPATH_DISTRIBUTED_SECRET"
_SHORTEST_SECRET = 16


@dataclass(frozen=True, kw_only=True)
class ParallelSettings:
    tensor_parallel_size: int = 1
    nnodes: int = 1
    node_rank: int = 0
    master_addr: str = "127.0.0.1"
    master_port: int = 29501
    distributed_secret: str | None = field(default=None, repr=False)
    distributed_executor_backend: str | None = None
    distributed_timeout_seconds: int = 30
    distributed_join_seconds: int = 600

    @property
    def ranks_per_node(self) -> int:
        return self.tensor_parallel_size // self.nnodes

    def group_secret(self) -> str:
        """What each node must prove that it knows. A line break after it, as from a file, is ignored."""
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

    def check_ranks(self, speculation: SpeculationSettings | None, streams_experts: bool) -> None:
        self._check_layout()
        refusal = f"{spellings('tensor_parallel_size')} of {self.tensor_parallel_size} cannot go with"
        if self.tensor_parallel_size > 1 and streams_experts:
            raise SettingsError(f"{refusal} --expert-cache: each rank holds its part of every expert.")
        if self.tensor_parallel_size > 1 and speculation and speculation.method != "ngram":
            method = speculation.method or "a draft model"
            raise SettingsError(f"{refusal} speculation by {method}. Of the methods, only ngram can.")

    def _check_layout(self) -> None:
        check_range("tensor_parallel_size", self.tensor_parallel_size, 1, 256)
        check_range("nnodes", self.nnodes, 1, 256)
        if self.tensor_parallel_size % self.nnodes:
            raise SettingsError(
                f"{spellings('nnodes')} of {self.nnodes} does not divide --tensor-parallel-size "
                f"{self.tensor_parallel_size}, which counts the ranks of all the nodes."
            )
        check_range("node_rank", self.node_rank, 0, self.nnodes - 1)
        check_range("master_port", self.master_port, 1, 65535)
        check_range("distributed_timeout_seconds", self.distributed_timeout_seconds, 1, 86_400)
        check_range("distributed_join_seconds", self.distributed_join_seconds, 1, 86_400)
        if not isinstance(self.master_addr, str) or self.master_addr in ("", "0.0.0.0", "::"):
            raise SettingsError(
                f"{spellings('master_addr')} must be an address at which the other nodes reach node 0; "
                f"got {self.master_addr!r}"
            )
        if self.distributed_executor_backend not in (None, "mp"):
            raise SettingsError(
                f"{spellings('distributed_executor_backend')} must be mp; got "
                f"{self.distributed_executor_backend!r}. For several hosts, use --nnodes."
            )
