"""The checks that run before Ray starts, so that a mistake is reported at once."""

import socket
from importlib.metadata import version
from importlib.util import find_spec

from livepath.config import EngineSettings, ReplicaSettings, SpeechSettings
from livepath.errors import SettingsError

_SECONDS_TO_CONNECT = 5
# Keep in step with pyproject.toml. What Ray listens on and contacts changes from one release to the next.
TESTED_RAY_VERSIONS = ("2.61.0",)


def check_ray(scale: ReplicaSettings) -> None:
    if not (find_spec("ray") and find_spec("aiohttp")):
        raise SettingsError("--replicas needs Ray Serve: pip install 'livepath[ray]'")
    if (installed := version("ray")) not in TESTED_RAY_VERSIONS:
        raise SettingsError(
            f"--replicas supports Ray {' and '.join(TESTED_RAY_VERSIONS)}, but {installed} is installed: "
            "pip install 'livepath[ray]'"
        )
    if scale.ray_address not in (None, "auto"):
        try:  # Ray itself would try for many minutes
            socket.create_connection(scale.head(), _SECONDS_TO_CONNECT).close()
        except (OSError, UnicodeError) as error:
            raise SettingsError(
                f"No Ray cluster answers at --ray-address {scale.ray_address}: {error}"
            ) from error


def check_model(model: str, settings: EngineSettings, is_local: bool, replicas: int) -> None:
    """Also downloads the weights, once and with a progress bar, if the replicas are to run here."""
    import torch

    from livepath.cache import wanted_context
    from livepath.checkpoint import using_hub_token
    from livepath.inputs.text_config import load_text_config
    from livepath.models import open_checkpoint, read_config
    from livepath.ops import choose_ops, chosen_device, require_memory
    from livepath.parallel.plan import require_divisible

    # Opening a GPU would take memory on it. Without one, this refuses --device cuda.
    uses_gpu = torch.cuda.is_available() and chosen_device(settings) == "cuda"
    ops = choose_ops(settings) if is_local and not uses_gpu else None
    with using_hub_token(settings.hf_token):
        checkpoint = open_checkpoint(model, settings.revision)
    config = read_config(checkpoint, settings.hf_overrides)
    wanted_context(settings, config.context_length(), config.context_note())
    if settings.tensor_parallel_size > 1:
        require_divisible(checkpoint, config, settings.tensor_parallel_size)
    with using_hub_token(settings.hf_token):
        load_text_config(checkpoint, settings, config.vocab_size)
    if is_local:
        weights = checkpoint.open_weights(settings.quantization)
        if ops:
            # Unless streaming is turned off, a replica streams the experts that it has no room for.
            streams = settings.expert_cache_bytes != 0 and settings.tensor_parallel_size == 1
            require_memory(model, settings, ops, weights, streams, replicas)


def gpus_per_replica(engine: EngineSettings | None, speech: SpeechSettings | None) -> int:
    from livepath.ops import chosen_device

    if engine and chosen_device(engine) == "cuda":
        return engine.tensor_parallel_size
    return int(bool(speech and (speech.torch_device() or "").startswith("cuda")))
