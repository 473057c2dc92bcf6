"""Decides whether a model generates, embeds or reranks, and loads what follows its last layer."""

from dataclasses import replace
from pathlib import PurePath

from torch.nn import functional

from livepath.checkpoint import Checkpoint, HeadModule, Mode, PoolingSpec, Task, module_weights
from livepath.config import EngineSettings
from livepath.config.tasks import WantedTask
from livepath.errors import ModelError, SettingsError
from livepath.inputs.pooling import JUDGE_PROMPT
from livepath.inputs.text_config import TextConfig
from livepath.layers import Loader
from livepath.layers.pooling import HeadLayer, Pooler, activation, dense, load_dense, load_head_norm
from livepath.models import Model, ModelConfig
from livepath.models.decoder import Llama
from livepath.models.encoder import EncoderConfig
from livepath.models.llama import LlamaConfig

_GENERATIVE = PoolingSpec(modes=("lasttoken",))
_MODES: dict[str, Mode] = {"cls": "cls", "mean": "mean", "last": "lasttoken"}


def plan_pooling(checkpoint: Checkpoint, config: ModelConfig, settings: EngineSettings) -> PoolingSpec:
    """Completes what the checkpoint says of its pooling. A generative model pools its last token."""
    is_encoder, wanted = isinstance(config, EncoderConfig), settings.wanted_task
    if wanted == "generate":
        if is_encoder:
            raise SettingsError(f"{checkpoint.name} is an encoder, and cannot generate text.")
        return _GENERATIVE
    stated = checkpoint.pooling()
    if (task := _task(checkpoint, is_encoder, stated, wanted)) is None:
        return _GENERATIVE
    if not (is_encoder or isinstance(config, LlamaConfig)):
        raise ModelError(f"{checkpoint.name} is not a text model, so it cannot embed or rerank.")
    if settings.tensor_parallel_size > 1:
        raise SettingsError("--tensor-parallel-size cannot go with a model that embeds or reranks.")
    if isinstance(config, LlamaConfig):
        config.tie_word_embeddings = True  # so that its file need not hold an output head
    has_head = _is_classifier(checkpoint) and not checkpoint.config.get("classifier_from_token")
    if task == "rerank" and has_head and (labels := _labels(checkpoint)) != 1:
        raise ModelError(f"{checkpoint.name} is a classifier with {labels} labels. A reranker must have one.")
    if task == "rerank" and is_encoder and not (has_head or stated.modules):
        raise ModelError(f"{checkpoint.name} has no classifier, so it can only embed.")
    answers = task == "rerank" and not (is_encoder or has_head or stated.modules)
    if answers and checkpoint.config.get("model_type") != "qwen3":
        raise ModelError(f"{checkpoint.name} cannot rerank: of generative models, only Qwen3-Reranker does.")
    asked = settings.pooling_options
    modes = (_MODES[asked.mode],) if asked.mode else stated.modes or ("mean" if is_encoder else "lasttoken",)
    spec = replace(stated, task=task, modes=modes, answers_yes_or_no=answers)
    if asked.activates is not None:
        spec = replace(spec, normalizes=asked.activates, has_sigmoid=asked.activates)
    return spec


def embedding_size(config: ModelConfig, spec: PoolingSpec) -> int:
    sizes = [module.dense.out_features for module in spec.modules if module.dense]
    return sizes[-1] if sizes else _hidden_size(config) * len(spec.modes)


def needs_whole_prompts(config: ModelConfig, spec: PoolingSpec) -> bool:
    """Whether a prompt can be neither split between steps nor taken from the prefix cache."""
    return isinstance(config, EncoderConfig) or spec.modes != ("lasttoken",)


def check_reranking_prompt(checkpoint: Checkpoint, spec: PoolingSpec, text: TextConfig) -> None:
    """A folder that scores by logits brings its prompt as a chat template. Only Qwen's is known."""
    if spec.answer_ids is None:
        return
    template = text.template.source if text.template else ""
    if "document" in template and JUDGE_PROMPT not in template:
        raise ModelError(f"{checkpoint.name} reranks with a prompt other than Qwen3-Reranker's.")
    if spec.answer_ids != (text.tokenizer.token_id("yes"), text.tokenizer.token_id("no")):
        raise ModelError(f'{checkpoint.name} scores by tokens other than Qwen3-Reranker\'s "yes" and "no".')


def load_pooler(
    spec: PoolingSpec, config: ModelConfig, model: Model, loader: Loader, text: TextConfig
) -> Pooler:
    width = _hidden_size(config) * len(spec.modes)
    if spec.answers_yes_or_no:
        return Pooler(spec.modes, [_load_yes_minus_no(model, loader, text, width)])
    if spec.task == "rerank" and not spec.modules:
        if isinstance(config, EncoderConfig):
            mode, classifier = config.load_classifier(loader)
            return Pooler((mode,), classifier)
        return Pooler(spec.modes, [load_dense(loader.at("score"), 1, width, bias=False)])
    head: list[HeadLayer] = []
    for module in spec.modules:
        head += _load_module(module, loader, width)
        width = module.dense.out_features if module.dense else width
    if spec.task == "rerank" and width != 1:
        raise ModelError(f"The model's last module gives {width} values, and a reranker must give one.")
    return Pooler(spec.modes, head)


def _task(checkpoint: Checkpoint, is_encoder: bool, stated: PoolingSpec, wanted: WantedTask) -> Task | None:
    is_reranker = _is_classifier(checkpoint) or _is_named_qwen3_reranker(checkpoint)
    own: Task | None = "rerank" if is_reranker else stated.task or ("embedding" if is_encoder else None)
    if wanted == "embed" and is_reranker:
        raise SettingsError(f"{checkpoint.name} is a reranker, and gives no embeddings.")
    if wanted == "embed" or (wanted == "pooling" and not own):
        return "embedding"
    # An embedding model scores a pair by the cosine of its two embeddings.
    return "rerank" if wanted == "score" and not own else own


def _is_named_qwen3_reranker(checkpoint: Checkpoint) -> bool:
    """Its files are those of a chat model, so only its name tells. llama.cpp's converter goes by that too."""
    path = PurePath(checkpoint.name)
    name = path.parent.parent.name if path.parent.name == "snapshots" else path.name  # in the Hub's cache
    return checkpoint.config.get("model_type") == "qwen3" and "qwen3-reranker" in name.lower()


def _hidden_size(config: ModelConfig) -> int:
    return config.hidden_size if isinstance(config, EncoderConfig | LlamaConfig) else 0


def _is_classifier(checkpoint: Checkpoint) -> bool:
    return "ForSequenceClassification" in str(checkpoint.config.get("architectures"))


def _labels(checkpoint: Checkpoint) -> object:
    names = checkpoint.config.get("id2label")
    return len(names) if isinstance(names, dict) else checkpoint.config.get("num_labels", 2)


def _load_yes_minus_no(model: Model, loader: Loader, text: TextConfig, width: int) -> HeadLayer:
    """The sigmoid of the difference of two logits is the first one's share of their softmax."""
    if loader.has("cls.output"):  # llama.cpp's converter keeps these two rows of the head
        yes, no = loader.floats("cls.output.weight", 2, width)
    else:
        assert isinstance(model, Llama)
        token_ids = [token for word in ("yes", "no") if (token := text.tokenizer.token_id(word)) is not None]
        if len(token_ids) != 2:
            raise ModelError('A reranker of this kind needs the tokens "yes" and "no" in its vocabulary.')
        yes, no = model.head.embed(loader.ops.indices(token_ids)).float().cpu()
    return dense((yes - no)[None])


def _load_module(module: HeadModule, loader: Loader, width: int) -> list[HeadLayer]:
    if module.kind == "Normalize":
        return [lambda x: functional.normalize(x, dim=0)]
    own = Loader(loader.ops, module_weights(module.folder))
    if module.dense is None:
        return [load_head_norm(own.at("norm"), width, 1e-5)]
    linear = load_dense(own.at("linear"), module.dense.out_features, width, module.dense.bias)
    return [linear, activation(module.dense.activation_function)]
