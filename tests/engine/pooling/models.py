"""Tiny random embedding models and rerankers, saved with what sentence-transformers makes of some texts."""

from pathlib import Path

import numpy as np
import torch
from tokenizers import processors

from tests.engine.checkpoints import byte_tokenizer, kept

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
CONTEXT = 300
QUERY = "Which river is longest?"
# The last is longer than a span of attention, and than ModernBERT's window.
TEXTS = [
    "The Nile flows north.",
    "a",
    "Café <|pad|> 東京!",
    "Rivers rise in hills and end in the sea. " * 6 + "So it goes on.",
]
JUDGE = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
    'Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
    "<Instruct>: {}\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
WEB_SEARCH = "Given a web search query, retrieve relevant passages that answer the query"

_SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_hidden_layers": 2}
_SHAPE |= {"vocab_size": 261, "max_position_embeddings": 1024, "pad_token_id": 256}
CONFIGS = {
    "bert": _SHAPE,
    "xlm-roberta": _SHAPE | {"type_vocab_size": 1},
    "modernbert": _SHAPE
    | {"num_hidden_layers": 4, "local_attention": 20, "classifier_pooling": "mean"}
    | dict.fromkeys(("bos_token_id", "cls_token_id"), 257)
    | dict.fromkeys(("eos_token_id", "sep_token_id"), 258),
    "qwen3": _SHAPE | {"num_key_value_heads": 2, "head_dim": 24},
}
# The family, the pooling modes, and whether a dense layer and a prompt that is not pooled follow.
EMBEDDERS = {
    "bert": ("bert", "mean", False),
    "bert, every mode": ("bert", ("cls", "max", "mean_sqrt_len_tokens", "weightedmean"), True),
    "xlm-roberta": ("xlm-roberta", "cls", False),
    "modernbert": ("modernbert", "mean", False),
    "qwen3": ("qwen3", "lasttoken", False),
    "qwen3, mean": ("qwen3", "mean", True),
}
RERANKERS = ("bert", "xlm-roberta", "modernbert", "qwen3")


def embedder(name):
    return kept(lambda folder: _make_embedder(folder, *EMBEDDERS[name]), Path(__file__), "embedder", name)


def reranker(family):
    return kept(lambda folder: _make_reranker(folder, family), Path(__file__), "reranker", family)


def judge():
    """A generative Qwen3, with the scores that Qwen3-Reranker's card says how to compute."""
    return kept(_make_judge, Path(__file__), "judge")


def expected(folder):
    return np.load(folder / "expected.npy")


def embeddings(llm, texts=TEXTS, **options):
    vectors = np.array([result.outputs.embedding for result in llm.embed(texts, **options)])
    assert np.isfinite(vectors).all()
    return vectors


def scores(llm, query=QUERY, texts=TEXTS, **options):
    values = np.array([result.outputs.score for result in llm.score(query, texts, **options)])
    assert np.isfinite(values).all()
    return values


def save_random(folder, family, kind, tokenizer=None, **config):
    import transformers

    torch.manual_seed(0)
    model = getattr(transformers, kind).from_config(
        transformers.AutoConfig.for_model(family, **CONFIGS[family] | config)
    )
    for name, parameter in model.named_parameters():
        parameter.data = torch.randn_like(parameter) * 0.12 + name.lower().endswith("norm.weight")
    model.save_pretrained(folder)
    (tokenizer or _tokenizer(family)).save_pretrained(folder)
    return model.eval()


def _tokenizer(family):
    tokenizer, first, last = byte_tokenizer(), ("<|im_start|>", 257), ("<|im_end|>", 258)
    tokenizer.add_tokens(["yes", "no"])
    tokenizer.pad_token, tokenizer.chat_template = "<|pad|>", None
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (family == "bert")]
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names = inputs
    tokenizer.backend_tokenizer.post_processor = {
        "xlm-roberta": processors.RobertaProcessing(last, first),
        "qwen3": processors.TemplateProcessing("$A <|im_end|>", "$A $B <|im_end|>", [last]),
    }.get(family, processors.BertProcessing(last, first))
    return tokenizer


def _make_embedder(folder, family, modes, has_extras):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_random(folder, family, "AutoModel")
    pooling = modules.Pooling(64, modes, include_prompt=not has_extras)
    extras = [modules.Dense(pooling.pooling_output_dimension, 40), modules.LayerNorm(40)]
    model = SentenceTransformer(
        modules=[
            modules.Transformer(str(folder), max_seq_length=CONTEXT, do_lower_case=has_extras),
            pooling,
            *(extras if has_extras else [modules.Normalize()]),
        ],
        prompts={"query": "Query: ", "document": "Text: " * has_extras},
        default_prompt_name="document" if has_extras else None,
        device="cpu",
    )
    model.save(str(folder), create_model_card=False)
    np.save(folder / "expected.npy", model.encode(TEXTS, batch_size=1))
    np.save(folder / "special.npy", [model.encode(QUERY, prompt_name="query"), model.encode(TEXTS[-1] * 3)])


def _make_reranker(folder, family):
    from sentence_transformers import CrossEncoder

    save_random(folder, family, "AutoModelForSequenceClassification", num_labels=1)
    model = CrossEncoder(str(folder), device="cpu")
    np.save(folder / "expected.npy", model.predict([(QUERY, text) for text in TEXTS], batch_size=1))
    short = CrossEncoder(str(folder), device="cpu", max_length=30)
    np.save(folder / "special.npy", short.predict([(QUERY, text) for text in TEXTS], batch_size=1))


def _make_judge(folder):
    tokenizer = _tokenizer("qwen3")
    model = save_random(folder, "qwen3", "AutoModelForCausalLM", tokenizer)
    prompts = [JUDGE.format(WEB_SEARCH, QUERY, text) for text in TEXTS]
    with torch.no_grad():
        logits = [
            model(torch.tensor([tokenizer.encode(each, add_special_tokens=False)])).logits[0, -1]
            for each in prompts
        ]
    answers = tokenizer.convert_tokens_to_ids(["no", "yes"])
    np.save(folder / "expected.npy", torch.stack(logits)[:, answers].softmax(1)[:, 1].numpy())
