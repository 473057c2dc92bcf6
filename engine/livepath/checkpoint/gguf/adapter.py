"""A LoRA adapter as llama.cpp's convert_lora_to_gguf.py writes it."""

import math
from pathlib import Path

import torch

from livepath.checkpoint.blocks import as_floats
from livepath.checkpoint.family import FamilyFormat
from livepath.checkpoint.gguf.architecture import Config
from livepath.checkpoint.gguf.header import read_header
from livepath.checkpoint.gguf.names import TensorNames
from livepath.checkpoint.gguf.reader import stored_tensor
from livepath.checkpoint.lora import LowRankPair
from livepath.errors import ModelError

_HUB = "https://huggingface.co/"


class GgufAdapter:
    def __init__(self, name: str, file: Path) -> None:
        self.name, self.file, self._header = name, file, read_header(file)
        metadata = self._header.metadata
        if (metadata.get("general.type"), metadata.get("adapter.type")) != ("adapter", "lora"):
            raise ModelError(
                f"{name} is not a LoRA adapter: its general.type and adapter.type say otherwise."
            )
        if "adapter.alora.invocation_tokens" in metadata:
            raise ModelError(f"The adapter {name} is an activated LoRA, which is not supported.")
        self._alpha = metadata.get("adapter.lora.alpha", 0.0)
        if not isinstance(self._alpha, float) or not math.isfinite(self._alpha):
            raise ModelError(f"The adapter {name} has an adapter.lora.alpha of {self._alpha!r:.40}.")

    def base_model(self) -> str:
        """The Hub name of the model that it was trained on, which the converter takes from its card."""
        address = self._header.metadata.get("general.base_model.0.repo_url")
        if not isinstance(address, str) or not address.startswith(_HUB):
            raise ModelError(
                f"{self.name} is a LoRA adapter that does not name its base model. "
                f"Serve the base, with --lora-modules NAME={self.name}."
            )
        return address.removeprefix(_HUB)

    def pairs(self, family: FamilyFormat, config: Config) -> dict[str, LowRankPair]:
        """Each module's matrices, under transformers' names. `config` is the model's, with its defaults."""
        stated = self._header.metadata.get("general.architecture")
        if (architecture := next((each for each in family.gguf if each.name == stated), None)) is None:
            raise ModelError(
                f"The adapter {self.name} is for {stated!s:.80}, and the model is {family.model_type}."
            )
        tensors = {label: stored_tensor(label, info) for label, info in self._header.tensors.items()}
        names, ups, downs = TensorNames(architecture.tensor_names, config["num_hidden_layers"]), {}, {}
        for label, stored in tensors.items():
            stem, _, kind = label.rpartition(".")
            a, b = tensors.get(f"{stem}.lora_a"), tensors.get(f"{stem}.lora_b")
            if not (a and b and len(a.shape) == len(b.shape) == 2 and a.shape[0] == b.shape[1]):
                raise ModelError(
                    f"The adapter {self.name} has the tensor {label:.100}, which is not supported."
                )
            if kind == "lora_b":
                ups[names.from_gguf(stem)], downs[label] = stored, a
        # B has the rows of the matrix that it changes, so it was reordered as that is.
        return {
            name.removesuffix(".weight"): LowRankPair(
                as_floats(downs[b.label].read(), torch.float32).clone(),
                as_floats(b.read(), torch.float32) * (self._alpha / b.shape[1] or 1),
            )
            for name, b in architecture.from_gguf(ups, config)
        }
