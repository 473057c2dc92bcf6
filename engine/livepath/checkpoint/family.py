"""What the checkpoint readers need to know about a model family. Each family's file supplies it."""

from collections.abc import Callable
from dataclasses import dataclass

from livepath.checkpoint.gguf.architecture import Config, GgufArchitecture, NamedTensors, Tensors
from livepath.checkpoint.wrappers import Wrapper, text_name


@dataclass(frozen=True, kw_only=True)
class FamilyFormat:
    model_type: str  # as in config.json
    # `gguf[0]` is used for writing. On reading, the first registered family with the architecture wins.
    gguf: tuple[GgufArchitecture, ...] = ()
    wrappers: tuple[Wrapper, ...] = ()  # the multimodal models that contain this text model
    ties_embeddings: bool = False  # when config.json does not say
    overflows_float16: bool = False  # its activations are too large for float16
    router_name: str = "gate"  # what error messages call the router of a mixture of experts
    # Finds the prefixes of tensors that are in the files but are not part of the model.
    ignored_prefixes: Callable[[Tensors, Config], tuple[str, ...]] | None = None
    # Converts a tensor's name in a safetensors file, or in an adapter, to the one that the model loads.
    tensor_name: Callable[[str], str] = text_name
    spare_prefixes: tuple[str, ...] = ()  # of tensors that only some of the family's tasks use
    # Splits or reorders the tensors of safetensors files, once they have the names that the model loads.
    rearranged: Callable[[Tensors, Config], NamedTensors] | None = None
