"""Reads the `quantization_config` of AWQ, GPTQ and compressed-tensors checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from livepath.checkpoint.source import Source
from livepath.errors import ModelError

# The values of --quantization that describe each method's files.
_STORED_AS = {
    "awq": ("awq", "awq_marlin", "moe_wna16"),
    "gptq": ("gptq", "gptq_marlin", "moe_wna16"),
    "compressed-tensors": ("compressed-tensors",),
}
_OWN_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_COMPRESSED_FORMATS = (
    *("pack-quantized", "int-quantized", "naive-quantized", "float-quantized", "nvfp4-pack-quantized"),
    "mixed-precision",
)


@dataclass(frozen=True)
class IntegerConfig:
    """What the tensors' shapes cannot tell. Each module may have its own width and group size."""

    packing: Literal["awq", "gptq", "gptq_v2", "compressed-tensors"]
    bits: tuple[int, ...]
    group_sizes: tuple[int, ...]
    is_symmetric: bool  # for some modules at least


def method_of(quantization: object) -> str | None:
    """The method, if it is one that `read_integer_config` takes."""
    method = str(quantization.get("quant_method")).lower() if isinstance(quantization, Mapping) else None
    return method if method in _STORED_AS else None


def stored_as(quantization: object) -> tuple[str, ...]:
    """The values of --quantization that describe a checkpoint. There are none if its method is unknown."""
    if not isinstance(quantization, Mapping):
        return ()
    if (method := method_of(quantization)) is None:
        return tuple({str(quantization.get("quant_method")).lower()} & {"fp8", "mxfp4"})
    read_integer_config(quantization)  # so that a refusal comes before any download
    return (*_STORED_AS[method], *(["fp8"] if quantization.get("format") == "float-quantized" else []))


def config_in_own_file(source: Source) -> dict[str, Any] | None:
    """Early versions of AutoGPTQ and AutoAWQ left config.json alone, and wrote a file beside it."""
    for path in source.local_files():
        if path.name in _OWN_FILES:
            stated = source.read_object(path.name)
            if stated.keys() & {"bits", "w_bit"}:  # other tools use these names too
                return {"quant_method": _OWN_FILES[path.name]} | stated
    return None


def read_integer_config(quantization: Mapping[str, Any]) -> IntegerConfig:
    """Refuses, by name, a variant that would be read wrongly."""
    method = method_of(quantization)
    if method == "compressed-tensors":
        return _compressed_tensors(quantization)
    bits = quantization.get("bits", quantization.get("w_bit", 4))
    sizes = _positive([quantization.get("group_size", quantization.get("q_group_size"))])
    if method == "awq":
        version = quantization.get("version") or quantization.get("format") or "gemm"
        _require("AWQ", "version", str(version).lower(), ("gemm",))
        _require("AWQ", "bits", bits, (4,))
        _require("AWQ", "zero_point", quantization.get("zero_point", True), (True,))
        return IntegerConfig("awq", (4,), sizes, False)
    stored = quantization.get("checkpoint_format") or quantization.get("format") or "gptq"
    stored = "marlin" if quantization.get("is_marlin_format") else str(stored).lower()
    _require("GPTQ", "checkpoint_format", stored, ("gptq", "gptq_v2"))
    _require("GPTQ", "bits", bits, (2, 3, 4, 8))
    _require("GPTQ", "pack_dtype", quantization.get("pack_dtype") or "int32", ("int32",))
    for key in ("adapter", "rotation"):
        if quantization.get(key):
            _refuse("GPTQ", f"its {key} cannot be applied")
    packing: Literal["gptq", "gptq_v2"] = "gptq" if stored == "gptq" else "gptq_v2"
    # A module with few outputs has zeros that fit several widths, so the stated one comes first.
    return IntegerConfig(packing, (bits, 2, 3, 4, 8), sizes, quantization.get("sym") is not False)


def _compressed_tensors(quantization: Mapping[str, Any]) -> IntegerConfig:
    name = "compressed-tensors"
    if _object(quantization.get("sparsity_config")).get("format", "dense") != "dense":
        _refuse(name, "its sparsity_config cannot be read")
    if _object(quantization.get("transform_config")).get("config_groups"):
        _refuse(name, "its transform_config cannot be applied")
    groups = [_object(group) for group in _object(quantization.get("config_groups")).values()]
    for stored in (quantization.get("format"), *(group["format"] for group in groups if group.get("format"))):
        _require(name, "format", stored, _COMPRESSED_FORMATS)
    weights = [_object(group.get("weights")) for group in groups]
    integers = [each for each in weights if each and each.get("type", "int") == "int"]
    for each in integers:
        _require(name, "num_bits", each.get("num_bits", 8), (2, 3, 4, 5, 6, 7, 8))
        _require(name, "strategy", each.get("strategy") or "tensor", ("tensor", "channel", "group"))
    return IntegerConfig(
        "compressed-tensors",
        _positive([each.get("num_bits", 8) for each in integers]),
        _positive([each.get("group_size") for each in integers]),
        any(each.get("symmetric") is not False for each in integers),
    )


def _object(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _positive(values: list[object]) -> tuple[int, ...]:
    return tuple(value for value in values if isinstance(value, int) and value > 0)


def _require(method: str, key: str, value: object, supported: tuple[object, ...]) -> None:
    if value not in supported:
        _refuse(method, f"its {key} is {value!r:.40}, and only {', '.join(map(str, supported))} can be read")


def _refuse(method: str, cause: str) -> NoReturn:
    raise ModelError(
        f"This {method} checkpoint is not supported, because of its quantization_config: {cause}. "
        "Use a GGUF file, or the original model with --quantization."
    )
