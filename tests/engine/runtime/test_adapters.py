"""LoRA adapters that requests choose by name, against the logits of peft."""

import json
import shutil
from pathlib import Path

import gguf
import httpx
import numpy as np
import ollama
import pytest
import torch
from safetensors.torch import load_file, save_file

from livepath import LLM, SamplingParams
from livepath.errors import ModelError, RequestError, SettingsError
from tests.engine.checkpoint.family_files import as_logprobs
from tests.engine.checkpoint.test_lora import adapter_folder, make_adapter
from tests.engine.checkpoints import WIDE, edited_copy, kept, save_llama
from tests.engine.families import PROMPT, family_folder, prompt_logits
from tests.engine.gguf_files import livepath
from tests.engine.probes import every_logprob, logprobs, mean_kl, metric, open_llm, serving, table

ALL = {"target_modules": "all-linear"}
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
TABLES = ["embed_tokens", "lm_head"]


def adapter(base, **options):
    return kept(
        lambda folder: make_adapter(folder, base, options),
        Path(__file__),
        (base / "config.json").read_text(),
        options,
    )


def scored(llm, name):
    (result,) = llm.generate([PROMPT], every_logprob(1, prompt_logprobs=-1), lora_request=name)
    return table(result.prompt_logprobs[1:])


def pefts(folder):
    return as_logprobs(prompt_logits(folder))


@pytest.fixture(scope="module")
def three():
    values = adapter(family_folder("qwen3"), target_modules=["v_proj", *TABLES])
    return {"plain": adapter_folder("plain"), "patterns": adapter_folder("patterns"), "values": values}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return save_llama(tmp_path_factory.mktemp("wide"), **WIDE)


def test_each_adapter_gives_pefts_logits(three, instruction_set):
    base = family_folder("qwen3")
    exact = open_llm(base, lora_modules=three, dtype="float32")
    native = open_llm(base, lora_modules=three, instruction_set=instruction_set)
    for name, folder in (three | {None: base}).items():
        assert np.abs(scored(exact, name) - pefts(folder)).max() < 1e-4
        assert mean_kl(pefts(folder), scored(native, name)) < 1e-3
    assert np.array_equal(scored(native, None), scored(open_llm(base, instruction_set=instruction_set), None))


def test_the_embedding_and_the_head():
    """Gemma scales the one, and ties it to the other."""
    folder = adapter(base := family_folder("gemma3"), target_modules=TABLES)
    assert mean_kl(pefts(folder), scored(open_llm(base, lora_modules={"a": folder}), "a")) < 1e-3


@pytest.mark.parametrize(
    ("family", "modules"),
    [
        ("qwen2", "all-linear"),
        ("gemma3", "all-linear"),
        ("gemma3-wrapped", ATTENTION),
        ("qwen2", ["embed_tokens"]),
        ("qwen2", ["lm_head"]),
        ("qwen3.5", "all-linear"),
        ("qwen3-moe", ATTENTION),
        ("deepseek-v2", ["q_b_proj", "kv_a_proj_with_mqa", "o_proj"]),
    ],
)
def test_other_families(family, modules):
    folder = adapter(base := family_folder(family), target_modules=modules)
    assert (
        np.abs(scored(open_llm(base, lora_modules={"a": folder}, dtype="float32"), "a") - pefts(folder)).max()
        < 2e-4
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_num_batched_tokens": 9, "threads": 3},
        {"async_scheduling": True},
    ],
)
def test_three_adapters_in_a_batch_give_what_each_gives_alone(three, settings):
    base, names = family_folder("qwen3"), [*three, None, *three]
    alone = {}
    for name in [*three, None]:
        llm = open_llm(base, lora_modules={name: three[name]} if name else {}, enforce_eager=True)
        alone[name] = logprobs(llm.generate([PROMPT[:40]], every_logprob(12), lora_request=name)[0])
    assert len({each.tobytes() for each in alone.values()}) == 4
    llm = open_llm(base, lora_modules=three, **settings)
    for order in (names, names[::-1]):  # the second replays graphs, and finds cached prefixes
        results = llm.generate([PROMPT[:40]] * len(order), every_logprob(12), lora_request=order)
        assert all(
            np.array_equal(logprobs(each), alone[name]) for each, name in zip(results, order, strict=True)
        )
    assert {each.num_cached_tokens for each in results} == {32}
    assert metric(llm, "livepath:graph_replays_total") > 0


def test_drafts_are_verified_with_each_sequences_adapter(three):
    base, names = family_folder("qwen3"), ["values", None, "plain"]
    params = SamplingParams(temperature=0, max_tokens=20, ignore_eos=True)
    drafting = LLM(
        base, lora_modules=three, speculative_config={"model": str(base), "num_speculative_tokens": 3}
    )
    plain, drafted = (
        [each.outputs[0].token_ids for each in llm.generate([PROMPT] * 3, params, lora_request=names)]
        for llm in (LLM(base, lora_modules=three), drafting)
    )
    assert drafted == plain
    assert metric(drafting, "vllm:spec_decode_num_accepted_tokens_total") > 0


def test_a_prefix_on_disk_belongs_to_the_adapters_weights_and_not_to_its_name(three, tmp_path):
    def cached(folder):
        llm = LLM(family_folder("qwen3"), lora_modules={"a": folder}, prompt_cache_dir=tmp_path / "cache")
        return llm.generate([PROMPT[:40]], lora_request="a")[0].num_cached_tokens

    assert [cached(three[name]) for name in ("plain", "values", "plain")] == [0, 0, 32]


def as_gguf(folder, file, **metadata):
    """Writes a Llama's adapter as llama.cpp's converter does, with the rows of Q and K reordered."""
    writer, names = gguf.GGUFWriter(file, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32(
        "adapter.lora.alpha", json.loads((folder / "adapter_config.json").read_text())["lora_alpha"]
    )
    for key, value in metadata.items():
        writer.add_string(key, value)
    for label, tensor in load_file(folder / "adapter_model.safetensors").items():
        module, _, part = label.removeprefix("base_model.model.").partition(".lora_")
        if part.startswith("B") and module.endswith(("q_proj", "k_proj")):
            tensor = tensor.view(-1, 2, WIDE["head_dim"] // 2, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(f"{names.get_name(module)}.weight.lora_{part[0].lower()}", tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def test_gguf_adapters_and_quantised_weights(wide, tmp_path):
    folder = adapter(wide, **ALL)
    both = {"peft": folder, "gguf": as_gguf(folder, tmp_path / "adapter.gguf")}
    livepath("quantize", wide, "-o", tmp_path / "model.gguf", "--type", "q8_0")
    assert (
        np.abs(scored(open_llm(wide, lora_modules=both, dtype="float32"), "gguf") - pefts(folder)).max()
        < 2e-4
    )
    llm = open_llm(tmp_path / "model.gguf", lora_modules=both)
    assert np.array_equal(scored(llm, "gguf"), scored(llm, "peft"))
    assert mean_kl(pefts(folder), scored(llm, "gguf")) < mean_kl(pefts(folder), scored(llm, None)) / 50


def test_a_gguf_adapter_finds_its_base(wide, tmp_path, monkeypatch):
    folder = adapter(wide, **ALL)
    with pytest.raises(ModelError, match=r"does not name its base model.*--lora-modules"):
        LLM(as_gguf(folder, tmp_path / "nameless.gguf"))
    named = as_gguf(
        folder, tmp_path / "a.gguf", **{"general.base_model.0.repo_url": "https://huggingface.co/org/base"}
    )
    monkeypatch.chdir(tmp_path)
    shutil.copytree(wide, "org/base")  # a folder of that name comes before the Hub
    assert np.abs(scored(open_llm(named, dtype="float32"), None) - pefts(folder)).max() < 2e-4


def test_adapters_among_several_models(three, tiny, tmp_path):
    entry = {"model": str(family_folder("qwen3")), "served-model-name": "base:latest"}
    listed = [str(tiny), entry | {"lora-modules": [f"values={three['values']}"]}]
    (tmp_path / "config.yaml").write_text(json.dumps({"models": listed}))
    with serving("serve", "--config", tmp_path / "config.yaml", "--threads=1") as url:
        client = ollama.Client(url)
        assert [each.model for each in client.list().models] == [str(tiny), "base:latest", "values"]
        assert client.show("values:latest").details.parent_model == "base:latest"
        base, adapted, tagged = (
            client.generate(
                name, "abc", raw=True, logprobs=True, options={"num_predict": 2, "seed": 0}
            ).logprobs
            for name in ("base", "values", "values:latest")
        )
        assert base != adapted == tagged


def test_a_request_chooses_by_its_model(three):
    base = family_folder("qwen3")
    flags = [
        "--enable-lora",
        "--max-lora-rank=16",
        "--served-model-name=base",
        "--threads=1",
        "--lora-modules",
    ]
    given = [f"plain={three['plain']}", json.dumps({"name": "values", "path": str(three["values"])})]
    llm = open_llm(base, lora_modules=three)
    with serving("serve", base, *flags, *given) as url:
        cards = httpx.get(f"{url}/v1/models").json()["data"]
        assert [(card["id"], card.get("parent")) for card in cards] == [
            ("base", None),
            ("plain", "base"),
            ("values", "base"),
        ]
        for name, tag in (("base", ""), ("plain", ""), ("values", ":latest")):
            body = {"model": name + tag, "prompt": PROMPT, "max_tokens": 3, "temperature": 0, "logprobs": 1}
            reply = httpx.post(f"{url}/v1/completions", json=body).json()
            (result,) = llm.generate(
                [PROMPT], every_logprob(3), lora_request=None if name == "base" else name
            )
            assert reply["model"] == name
            assert reply["choices"][0]["logprobs"]["token_logprobs"] == logprobs(result).max(1).tolist()
        assert httpx.post(f"{url}/v1/completions", json=body | {"model": "patterns"}).status_code == 404


@pytest.mark.parametrize(
    ("name", "family", "complaint"),
    [
        ("dora", "qwen3", "Serve it as a model of its own"),
        ("biases", "qwen2", "Serve it as a model of its own"),
        ("saved modules", "qwen2", "replaces lm_head.*Serve it as a model of its own"),
        ("plain", "deepseek-v2", "is for another model|Serve it as a model of its own"),
    ],
)
def test_an_adapter_that_cannot_be_switched_is_refused(name, family, complaint):
    with pytest.raises(ModelError, match=complaint):
        LLM(family_folder(family), lora_modules={"a": adapter_folder(name)})


def test_other_refusals(three, tiny, tmp_path):
    base = family_folder("qwen3")
    for modules in (["no-path"], ["a=x", "a=y"], ['{"name": "a"}'], {"": "x"}):
        with pytest.raises(SettingsError, match="lora_modules"):
            LLM(base, lora_modules=modules)
    with pytest.raises(ModelError, match="is not a LoRA adapter"):
        LLM(base, lora_modules={"a": tiny})
    with pytest.raises(RequestError, match="no adapter 'b'"):
        LLM(base, lora_modules={"a": three["plain"]}).generate("a", lora_request="b")
    folder = edited_copy(three["values"], tmp_path, "adapter_config.json")
    weights = load_file(folder / "adapter_model.safetensors")
    weights["base_model.model.model.embed_tokens.base_layer.weight"][7] = 0  # as if a token had been reset
    save_file(weights, folder / "adapter_model.safetensors")
    with pytest.raises(ModelError, match=r"replaces model\.embed_tokens"):
        LLM(base, lora_modules={"a": folder})
    weights = {name: each for name, each in weights.items() if ".lora_" in name}
    save_file(
        {name: each * torch.nan for name, each in weights.items()}, folder / "adapter_model.safetensors"
    )
    with pytest.raises(ModelError, match="not finite"):
        LLM(base, lora_modules={"a": folder})
