"""Encoders in GGUF: files that the `gguf` package names, and files from llama.cpp's own converter."""

import json
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from livepath import LLM
from livepath.errors import ModelError
from tests.engine.checkpoints import SMOL, WIDE, save_llama
from tests.engine.peers.install import llama_cpp_sources
from tests.engine.peers.test_converter import converted
from tests.engine.pooling.models import MINILM, MS_MARCO, TEXTS, embeddings, save_random, scores
from tests.engine.pooling.test_embedding import REAL_TEXTS, cosines
from tests.engine.probes import open_llm
from tests.engine.runtime.test_adapters import ALL, adapter, pefts, scored

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def test_a_quantised_bert(tmp_path):
    writer, names = (
        gguf.GGUFWriter(tmp_path / "model.gguf", "bert"),
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, 6),
    )
    for key, value in {
        "context_length": 512,
        "embedding_length": 384,
        "feed_forward_length": 1536,
        "block_count": 6,
        "attention.head_count": 12,
    }.items():
        writer.add_uint32(f"bert.{key}", value)
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    with open(hf_hub_download(MINILM, "tokenizer.json"), encoding="utf-8") as file:
        pieces = list(json.load(file)["model"]["vocab"])
    is_control = [each[0] == "[" and each[-1] == "]" and len(each) > 2 for each in pieces]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(
        [
            each if special else each[2:] if each.startswith("##") else f"▁{each}"
            for each, special in zip(pieces, is_control, strict=True)
        ]
    )
    writer.add_token_types([gguf.TokenType.CONTROL if each else gguf.TokenType.NORMAL for each in is_control])
    for label, tensor in load_file(hf_hub_download(MINILM, "model.safetensors")).items():
        if name := "pooler" not in label and names.get_name(label, (".weight", ".bias")):
            kind = (
                gguf.GGMLQuantizationType.Q8_0
                if "blk" in name and tensor.ndim == 2
                else gguf.GGMLQuantizationType.F32
            )
            writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_same_model(tmp_path / "model.gguf", MINILM, least_cosine=0.998)


def assert_same_model(file, original, least_cosine=0.999999, texts=REAL_TEXTS):
    ours, reference = LLM(file), LLM(original)
    for text in texts:
        assert ours.get_tokenizer().encode(text) == reference.get_tokenizer().encode(text)
    assert cosines(embeddings(ours, texts), embeddings(reference, texts)).min() > least_cosine


def downloaded(model, folder, *more):
    folder.mkdir(exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json", *more):
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(hf_hub_download(model, name), folder / name)
    return folder


@pytest.mark.slow
@pytest.mark.llama_cpp
class TestConverter:
    def test_real_bert(self, tmp_path):
        folder = downloaded(
            MINILM,
            tmp_path / "in",
            "config.json",
            "model.safetensors",
            "modules.json",
            "1_Pooling/config.json",
        )
        assert_same_model(converted(folder, tmp_path / "out.gguf"), MINILM)

    def test_a_reranker_that_has_lost_its_pooler_is_refused(self, tmp_path):
        folder = downloaded(MS_MARCO, tmp_path / "in", "config.json", "model.safetensors")
        with pytest.raises(ModelError, match="without the pooler"):
            LLM(converted(folder, tmp_path / "out.gguf"))

    @pytest.mark.parametrize("kind", ["AutoModel", "AutoModelForSequenceClassification"])
    def test_xlm_roberta(self, tmp_path, kind):
        folder = tmp_path / "in"
        save_random(folder, "xlm-roberta", kind, vocab_size=250_002, pad_token_id=1, num_labels=1)
        downloaded(MULTILINGUAL, folder, "sentencepiece.bpe.model")
        if kind == "AutoModel":
            assert_same_model(
                converted(folder, tmp_path / "out.gguf"), folder, texts=[*TEXTS, "\uff26\uff55ll  width\tñ"]
            )
        else:
            np.testing.assert_allclose(
                scores(LLM(converted(folder, tmp_path / "out.gguf"))), scores(LLM(folder)), atol=1e-6
            )

    @pytest.mark.parametrize("pooling", ["cls", "mean"])
    def test_modernbert(self, tmp_path, pooling):
        """The converter takes only published tokenizers, so both sides are given the same token ids."""
        folder = tmp_path / "in"
        save_random(
            folder,
            "modernbert",
            "AutoModelForSequenceClassification",
            vocab_size=49_152,
            num_labels=1,
            classifier_pooling=pooling,
        )
        file = converted(downloaded(SMOL, folder), tmp_path / "out.gguf")
        np.testing.assert_allclose(scores(LLM(file, tokenizer=folder)), scores(LLM(folder)), atol=1e-6)

    def test_qwen3_reranker(self, tmp_path):
        folder = tmp_path / "Qwen3-Reranker"
        save_random(folder, "qwen3", "AutoModelForCausalLM", vocab_size=49_152)
        file = converted(downloaded(SMOL, folder), tmp_path / "out.gguf")
        np.testing.assert_allclose(scores(LLM(file)), scores(LLM(folder)), atol=1e-4)

    def test_a_lora_adapter(self, tmp_path):
        base = save_llama(tmp_path / "base", **WIDE)
        folder, script = adapter(base, **ALL), llama_cpp_sources() / "convert_lora_to_gguf.py"
        flags = ["--base", base, "--outfile", tmp_path / "adapter.gguf", "--outtype", "f32"]
        subprocess.run([sys.executable, script, folder, *flags], check=True)
        llm = open_llm(base, lora_modules={"a": tmp_path / "adapter.gguf"}, dtype="float32")
        assert np.abs(scored(llm, "a") - pefts(folder)).max() < 2e-4
