"""What a checkpoint says about pooling: how its hidden states become an embedding or a relevance score.

A sentence-transformers folder lists its modules in `modules.json`: the transformer, a pooling, and then any
dense layers and norms, each in a subfolder. A GGUF file has one key, `pooling_type`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from livepath.checkpoint.files import read_text
from livepath.checkpoint.source import Source
from livepath.errors import ModelError

Mode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
Task = Literal["embedding", "rerank"]
_Schema = TypeVar("_Schema", bound=BaseModel)

# Older folders have a flag for each mode. The results of several are joined in this order.
_MODE_FLAGS: Mapping[Mode, str] = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_MODULES = ("Transformer", "Pooling", "Dense", "LayerNorm", "Normalize", "LogitScore")
_TRANSFORMER_FILES = tuple(f"sentence_{name}_config.json" for name in ("bert", "roberta", "xlm-roberta"))


class DenseConfig(BaseModel):
    out_features: PositiveInt
    bias: bool = True
    activation_function: str = "torch.nn.modules.activation.Tanh"
    use_residual: Literal[False] = False
    module_input_name: Literal["sentence_embedding"] = "sentence_embedding"


@dataclass(frozen=True)
class HeadModule:
    """A module that follows the pooling. Its weights are in `folder`."""

    kind: str  # Dense, LayerNorm or Normalize
    folder: Source
    dense: DenseConfig | None = None


@dataclass(frozen=True, kw_only=True)
class PoolingSpec:
    task: Task | None = None  # None for a model that generates text
    modes: tuple[Mode, ...] = ()
    modules: tuple[HeadModule, ...] = ()
    normalizes: bool = True  # an embedding is scaled to unit length, unless a request says otherwise
    has_sigmoid: bool = True  # likewise for a score
    # A generative model scores a pair by its logits of "yes" and "no", after Qwen3-Reranker's prompt.
    answers_yes_or_no: bool = False
    answer_ids: tuple[int, int | None] | None = None  # the tokens that a folder names for those answers
    max_length: int | None = None
    dimensions: int | None = None  # an embedding is cut to this many, unless a request says otherwise
    lowercases: bool = False
    prompts: Mapping[str, str] = field(default_factory=dict)  # named texts that go before an input
    default_prompt: str = ""
    pools_prompt: bool = True


class _Entry(BaseModel):
    type: str
    path: str = Field("", pattern=r"^(\w[\w.-]*)?$")


class _PoolingConfig(BaseModel):
    pooling_mode: Mode | list[Mode] | None = None
    include_prompt: bool = True


class _LogitScoreConfig(BaseModel):
    true_token_id: int
    false_token_id: int | None = None


class _Modality(BaseModel):
    method: Literal["forward"] = "forward"
    method_output_name: Literal["last_hidden_state", "logits"] = "last_hidden_state"


class _TextOptions(BaseModel):
    """Keywords for the tokenizer. Any but these would change the tokens."""

    model_config = ConfigDict(extra="forbid")

    max_length: PositiveInt | None = None
    padding: Any = None
    pad_to_multiple_of: Any = None
    truncation: Any = None
    add_special_tokens: Literal[True] = True


class _Processing(BaseModel):
    text: _TextOptions = _TextOptions()


class _TransformerConfig(BaseModel):
    modality_config: dict[str, _Modality] = {}
    processing_kwargs: _Processing = _Processing()
    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False


class _FolderConfig(BaseModel):
    model_type: Literal["SentenceTransformer", "CrossEncoder"] = "SentenceTransformer"
    prompts: dict[str, str | None] | None = None
    default_prompt_name: str | None = None
    activation_fn: str | None = None
    truncate_dim: PositiveInt | None = None


def read_pooling(name: str, source: Source, config: Mapping[str, Any]) -> PoolingSpec:
    """Reads a folder's sentence-transformers files, if it has any. `config` is its config.json."""
    nested = config.get("sentence_transformers")
    activation = nested.get("activation_fn") if isinstance(nested, dict) else None
    activation = activation or config.get("sbert_ce_default_activation_function")
    if not (entries := _entries(name, source)):
        return PoolingSpec(has_sigmoid=_is_sigmoid(name, activation))

    whole = _read(name, source, "config_sentence_transformers.json", _FolderConfig)
    inner = transformer_folder(name, source)
    filename = next(filter(inner.find, _TRANSFORMER_FILES), _TRANSFORMER_FILES[0])
    transformer = _read(name, inner, filename, _TransformerConfig)
    prompts = {key: text or "" for key, text in (whole.prompts or {}).items()}
    if whole.default_prompt_name not in (None, *prompts):
        raise ModelError(
            f"{name} has the default_prompt_name {whole.default_prompt_name!r}, but no such prompt."
        )
    stated_length = inner.read_object("tokenizer_config.json").get("model_max_length")
    length = transformer.processing_kwargs.text.max_length or transformer.max_seq_length
    spec = PoolingSpec(
        task="rerank" if whole.model_type == "CrossEncoder" else "embedding",
        normalizes=False,
        has_sigmoid=_is_sigmoid(name, whole.activation_fn or activation),
        max_length=length or (stated_length if isinstance(stated_length, int) else None),
        dimensions=whole.truncate_dim,
        lowercases=transformer.do_lower_case,
        prompts=prompts,
        default_prompt=prompts.get(whole.default_prompt_name or "", ""),
    )
    for entry in entries:
        spec = _with_module(name, source, spec, entry)
    if spec.modules and spec.modules[-1].kind == "Normalize":
        spec = replace(spec, modules=spec.modules[:-1], normalizes=True)
    if "message" in transformer.modality_config and not spec.answers_yes_or_no:
        raise ModelError(
            f"{name} was saved to put each text in a chat template (the message modality in its {filename}), "
            "which is not supported."
        )
    return spec


def transformer_folder(name: str, source: Source) -> Source:
    """Where the model itself is. Before version 2, sentence-transformers kept it in a subfolder."""
    paths = (entry.path for entry in _entries(name, source) if entry.type.endswith(".Transformer"))
    return source.subfolder(path) if (path := next(paths, "")) else source


def _entries(name: str, source: Source) -> list[_Entry]:
    path = source.find("modules.json")
    try:
        return TypeAdapter(list[_Entry]).validate_json(read_text(path)) if path else []
    except ValidationError as error:
        raise ModelError(f"Cannot use the modules.json of {name}: {_problem(error)}") from error


def _with_module(name: str, source: Source, spec: PoolingSpec, entry: _Entry) -> PoolingSpec:
    kind, filename = entry.type.rpartition(".")[2], f"{entry.path}/config.json".removeprefix("/")
    if kind not in _MODULES or not entry.type.startswith("sentence_transformers."):
        raise ModelError(
            f"{name} has the module {entry.type:.100}, which is not supported. "
            f"These are: {', '.join(_MODULES)}."
        )
    if kind == "Transformer":
        return spec
    if kind == "LogitScore":
        answers = _read(name, source, filename, _LogitScoreConfig)
        return replace(
            spec, answers_yes_or_no=True, answer_ids=(answers.true_token_id, answers.false_token_id)
        )
    if kind == "Pooling":
        source.fetch(filename)
        stated, flags = _read(name, source, filename, _PoolingConfig), source.read_object(filename)
        modes = [stated.pooling_mode] if isinstance(stated.pooling_mode, str) else stated.pooling_mode
        modes = modes or [mode for mode, flag in _MODE_FLAGS.items() if flags.get(flag)] or ["mean"]
        return replace(spec, modes=tuple(modes), pools_prompt=stated.include_prompt)
    dense = _read(name, source, filename, DenseConfig) if kind == "Dense" else None
    return replace(spec, modules=(*spec.modules, HeadModule(kind, source.subfolder(entry.path), dense)))


def _is_sigmoid(name: str, activation: object) -> bool:
    kind = str(activation or "Sigmoid").rpartition(".")[2]
    if kind not in ("Sigmoid", "Identity"):
        raise ModelError(f"{name} applies {kind:.80} to its scores. Only Sigmoid and Identity are supported.")
    return kind == "Sigmoid"


def _read(name: str, source: Source, filename: str, schema: type[_Schema]) -> _Schema:
    try:
        return schema.model_validate(source.read_object(filename))
    except ValidationError as error:
        raise ModelError(f"Cannot use the {filename} of {name}: {_problem(error)}") from error


def _problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return ": ".join([*map(str, problem["loc"][:3]), problem["msg"]])
