"""`LLM.embed` on embedding models, against sentence-transformers."""

import json
import shutil

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from livepath import LLM
from livepath.errors import ModelError, RequestError, SettingsError
from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.gguf_files import livepath
from tests.engine.pooling.models import (
    CONTEXT,
    EMBEDDERS,
    MINILM,
    QUERY,
    TEXTS,
    embedder,
    embeddings,
    expected,
)
from tests.engine.probes import metric, weight_bytes

REAL_TEXTS = [
    *TEXTS,
    "",
    "  Ünïcödé, EMOJI 🙂 and [SEP] tokens\r\n",
    "def add(a, b):\n    return a + b",
    "The committee met on Tuesday to review the budget, and adjourned without a vote. " * 14,
]


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_embeddings_are_those_of_sentence_transformers(name):
    folder = embedder(name)
    llm = LLM(folder, dtype="float32")
    np.testing.assert_allclose(embeddings(llm), expected(folder), atol=2e-5)
    prompted, cut = np.load(folder / "special.npy")
    np.testing.assert_allclose(embeddings(llm, QUERY, prompt_name="query")[0], prompted, atol=2e-5)
    np.testing.assert_allclose(embeddings(llm, TEXTS[-1] * 3, truncate_prompt_tokens=-1)[0], cut, atol=2e-5)


@pytest.mark.parametrize("name", ["bert", "modernbert", "qwen3, mean"])
def test_the_native_kernels_give_the_same_bits_in_any_batch(name, instruction_set):
    folder = embedder(name)
    llm = LLM(folder, instruction_set=instruction_set, threads=1)
    alone = np.concatenate([embeddings(llm, text) for text in TEXTS])
    assert cosines(alone, expected(folder)).min() > 0.9999
    for settings in (
        {"threads": 3},
        {"max_num_batched_tokens": 7},
        {"max_num_batched_tokens": 4096, "max_num_seqs": 5},
    ):
        together = embeddings(LLM(folder, instruction_set=instruction_set, **settings), TEXTS * 2)
        assert np.array_equal(together, np.concatenate([alone, alone]))


def test_short_texts_share_a_step_and_no_prefix_is_reused():
    llm = LLM(embedder("bert"))
    results = llm.embed([TEXTS[0] * 2] * 20)
    assert metric(llm, "livepath:graph_host_refreshes_total") == 2  # 880 tokens, in steps of 512
    assert {result.num_cached_tokens for result in results} == {0}
    assert metric(llm, "vllm:kv_cache_usage_perc") == 0


@pytest.mark.parametrize("model", [MINILM, "intfloat/e5-small-v2"])
def test_real_models(model):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(model, device="cpu").encode(REAL_TEXTS)
    llm = LLM(model)
    # A processor that multiplies bfloat16 rounds attention to that.
    least = 0.99999 if "int16 cache" in llm._engine.description else 0.9999
    assert cosines(embeddings(llm, REAL_TEXTS), reference).min() > least
    quantized = LLM(model, quantization="q8_0")
    assert cosines(embeddings(quantized, REAL_TEXTS), reference).mean() > 0.999
    assert weight_bytes(quantized)["Q8_0"] > 20e6


def test_an_older_folder_with_only_a_vocab_txt(tmp_path):
    source = snapshot_download(MINILM, local_files_only=True) if LLM(MINILM) else None
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    definition = json.loads((tmp_path / "tokenizer.json").read_text(encoding="utf-8"))
    (tmp_path / "tokenizer.json").unlink()
    lines = "".join(f"{token}\r\n" for token in definition["model"]["vocab"])
    (tmp_path / "vocab.txt").write_bytes(lines.encode("utf-8-sig"))
    assert np.array_equal(embeddings(LLM(tmp_path), REAL_TEXTS), embeddings(LLM(MINILM), REAL_TEXTS))


def test_the_oldest_folders_keep_the_model_in_a_subfolder(tmp_path):
    inner = shutil.copytree(embedder("xlm-roberta"), tmp_path / "0_Transformer")
    (inner / "1_Pooling").rename(tmp_path / "1_Pooling")
    (inner / "sentence_bert_config.json").unlink()
    (inner / "sentence_xlm-roberta_config.json").write_text('{"max_seq_length": 290}')
    modules = json.loads((inner / "modules.json").read_text())
    modules[0]["path"] = inner.name
    (inner / "modules.json").unlink()
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    (tmp_path / "config.json").write_text('{"__version__": "1.2.0"}')
    llm = LLM(tmp_path, dtype="float32")
    np.testing.assert_allclose(embeddings(llm), expected(embedder("xlm-roberta")), atol=2e-5)
    assert len(llm.embed("a" * 400, truncate_prompt_tokens=-1)[0].prompt_token_ids) == 290


def test_qwen3_embeddings_own_layout_as_windows_saves_it(tmp_path):
    folder = edited_copy(embedder("qwen3"), tmp_path, architectures=["Qwen3ForCausalLM"])
    (folder / "sentence_bert_config.json").unlink()
    for file in folder.rglob("*.json"):
        file.write_text(file.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_allclose(embeddings(LLM(folder, dtype="float32")), expected(folder), atol=2e-5)


def test_lowercasing_leaves_special_tokens_alone(tmp_path):
    LLM(MINILM)
    folder = edited_copy(
        snapshot_download(MINILM, local_files_only=True),
        tmp_path,
        "sentence_bert_config.json",
        do_lower_case=True,
    )
    assert np.array_equal(embeddings(LLM(folder), REAL_TEXTS), embeddings(LLM(MINILM), REAL_TEXTS))


def test_a_folders_truncate_dim_is_the_default_for_dimensions(tmp_path):
    llm = LLM(edited_copy(embedder("bert"), tmp_path, "config_sentence_transformers.json", truncate_dim=10))
    assert np.array_equal(embeddings(llm), embeddings(LLM(embedder("bert")), dimensions=10))


def test_a_long_input_is_refused_unless_the_request_asks_to_cut_it():
    llm = LLM(embedder("bert"))
    assert len(llm.embed("a" * (CONTEXT - 2))[0].prompt_token_ids) == CONTEXT
    for text, count in (("a" * (CONTEXT - 1), CONTEXT + 1), ("a" * 10_000_000, "at least")):
        with pytest.raises(RequestError, match=f"length is {CONTEXT} tokens, but an input has {count}"):
            llm.embed(text)
    for prompt in ("abcdef", llm.get_tokenizer().encode("abcdef")):
        assert llm.embed(prompt, truncate_prompt_tokens=5)[0].prompt_token_ids == llm.get_tokenizer().encode(
            "abc"
        )
    for limit in (0, -2, 2, CONTEXT + 1, True):
        with pytest.raises(RequestError, match=r"truncate_prompt_tokens must|leaves no room"):
            llm.embed("abcdef", truncate_prompt_tokens=limit)
    assert len(LLM(embedder("bert"), max_model_len=1000).embed("a" * 998)[0].prompt_token_ids) == 1000


def test_dimensions_cut_and_then_normalise():
    llm = LLM(embedder("bert"))
    start = embeddings(llm)[:, :10]
    np.testing.assert_allclose(
        embeddings(llm, dimensions=10), start / np.linalg.norm(start, axis=1)[:, None], atol=1e-6
    )
    with pytest.raises(RequestError, match="dimensions must be from 1 to 64"):
        llm.embed("a", dimensions=65)


def test_a_plain_encoder_pools_by_the_mean_unless_told_otherwise(tmp_path):
    for name, settings in (("bert", {}), ("xlm-roberta", {"pooler_config": {"pooling_type": "CLS"}})):
        folder = shutil.copytree(embedder(name), tmp_path / name)
        (folder / "modules.json").unlink()
        np.testing.assert_allclose(
            embeddings(LLM(folder, dtype="float32", **settings)), expected(folder), atol=2e-5
        )


def test_the_oldest_tensor_names_and_a_spare_head(tmp_path):
    def rename(weights):
        for name in list(weights):
            weights["bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")] = (
                weights.pop(name)
            )
        weights["cls.predictions.bias"] = weights["bert.pooler.dense.bias"].clone()

    folder = copy_with_weights(embedder("bert"), tmp_path / "old", rename)
    assert np.array_equal(embeddings(LLM(folder)), embeddings(LLM(embedder("bert"))))


def test_an_embedding_model_does_not_generate(tmp_path):
    for name in ("bert", "qwen3"):
        with pytest.raises(RequestError, match="does not generate text"):
            LLM(embedder(name)).generate("a")
    with pytest.raises(SettingsError, match="is an encoder"):
        LLM(embedder("bert"), task="generate")
    refusal = livepath("quantize", embedder("qwen3"), "-o", tmp_path / "out.gguf").stderr
    assert "embeds or reranks" in refusal
    for command in (["chat"], ["bench"], ["bench", "--quality", "--quantization=q8_0"]):
        done = livepath(*command, embedder("bert"))
        assert done.exit_code == 1 and not done.stdout
        assert done.stderr.count("does not generate text") == 1


@pytest.mark.parametrize(
    ("file", "changes", "complaint"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "1_Pooling/config.json.*pooling_mode"),
        ("2_Dense/config.json", {"out_features": 41}, "linear.weight has shape"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Mish"}, "Mish is not supported"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "in a chat template"),
        (
            "sentence_bert_config.json",
            {"modality_config": {"text": {"method_output_name": "pooler_output"}}},
            "method_output_name",
        ),
        (
            "sentence_bert_config.json",
            {"processing_kwargs": {"text": {"add_special_tokens": False}}},
            "add_special_tokens",
        ),
        ("config_sentence_transformers.json", {"default_prompt_name": "gone"}, "no such prompt"),
    ],
)
def test_what_would_change_the_embedding_is_refused(tmp_path, file, changes, complaint):
    with pytest.raises(ModelError, match=complaint):
        LLM(edited_copy(embedder("bert, every mode"), tmp_path, file, **changes))


@pytest.mark.parametrize(
    ("modules", "complaint"),
    [
        ([{"type": "custom_st.Pooling", "path": ""}], "custom_st.Pooling, which is not supported"),
        ([{"type": "sentence_transformers.models.Pooling", "path": "../1_Pooling"}], "modules.json.*path"),
        ([{"type": "sentence_transformers.models.Pooling", "path": "gone"}], "gone/config.json is missing"),
        ({}, "modules.json.*array"),
    ],
)
def test_a_bad_list_of_modules(tmp_path, modules, complaint):
    shutil.copytree(embedder("bert"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(ModelError, match=complaint):
        LLM(tmp_path)


def test_adapters_on_an_embedding_model(tmp_path):
    import torch
    from peft import LoraConfig
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(embedder("bert")), device="cpu")
    torch.manual_seed(0)
    # "dense" matches the pooler too, which an embedding does not use.
    model.add_adapter(LoraConfig(r=4, target_modules=["query", "dense"], init_lora_weights=False))
    model.save(str(tmp_path), create_model_card=False)
    reference = model.encode(TEXTS)
    assert np.abs(reference - expected(embedder("bert"))).max() > 0.01
    switched = LLM(embedder("bert"), lora_modules={"a": tmp_path}, dtype="float32")
    np.testing.assert_allclose(embeddings(switched, lora_request="a"), reference, atol=2e-5)
    np.testing.assert_allclose(embeddings(LLM(tmp_path, dtype="float32")), reference, atol=2e-5)
