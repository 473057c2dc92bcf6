"""When a tower is loaded and from where, and what the caches keep of an image."""

import json
import shutil
import tracemalloc

import gguf
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from livepath.config import EngineSettings, ListedModel, ServerSettings
from livepath.errors import ModelError, RequestError, SettingsError
from livepath.inputs.chat_template import Conversation
from livepath.replicas.prefixes import prefix_hashes
from livepath.server.served_model import ServedModel
from livepath.server.tokens import TokenizeBody, tokenize
from tests.engine.checkpoint.conftest import hub  # noqa: F401
from tests.engine.checkpoints import copy_with_weights, edited_copy
from tests.engine.gguf_files import rewritten, written
from tests.engine.images.pictures import TALL, WIDE, data_url, encoded, picture, saved, user
from tests.engine.images.test_towers import assert_equals_transformers
from tests.engine.images.towers import tower_folder
from tests.engine.probes import eventually, every_logprob, logprobs, metric, open_llm, scored

RUNS = "livepath:encoder_runs_total"
VIEWS = 7  # of WIDE: two rows of three tiles, and the whole


@pytest.fixture(scope="module")
def folder():
    return tower_folder("smolvlm")


def ask(llm, *contents):
    return llm.chat([user(*contents)], every_logprob(2))[0]


def test_the_tower_is_loaded_by_the_first_image(folder):
    llm = open_llm(folder, threads=1)
    ask(llm, "Only words, and a token that is not one here: <image>")
    assert metric(llm, "livepath:vision_tower_bytes") == 0
    ask(llm, WIDE)
    assert metric(llm, "livepath:vision_tower_bytes") > 0


def test_a_memory_budget_counts_the_tower_or_leaves_it_out(folder, caplog):
    def described(budget, **settings):
        settings = EngineSettings(threads=1, kv_cache_memory_bytes=1 << 20, **settings)
        model = ServedModel(ListedModel(str(folder), ("m",), settings), ServerSettings(), ("",))
        model.describe(budget)
        return model

    ask(llm := open_llm(folder, threads=1), WIDE)
    text, both = described(1 << 30, language_model_only=True), described(1 << 30)
    tower = both.size - text.size - both.allotment.settings.encoder_cache_bytes
    assert both.can("vision") and 1 <= tower / metric(llm, "livepath:vision_tower_bytes") < 3
    tight = described(text.size)
    assert tight.size == text.size and not tight.can("vision") and "no room for its tower" in caplog.text
    assert not tight.load().engine.info.serves("vision")


def test_counting_tokens_resizes_nothing(folder, monkeypatch):
    llm, body = open_llm(folder, threads=1), TokenizeBody.read({"messages": [user(WIDE, TALL)]})
    expected = ask(llm, WIDE, TALL).prompt_token_ids
    monkeypatch.setattr(Image.Image, "resize", lambda *_: pytest.fail("It was resized."))
    assert tokenize(body, llm._processor)["tokens"] == expected


def test_waiting_prompts_hold_small_files_and_not_their_many_pixels(folder):
    llm, chats = open_llm(folder, threads=1), [[user(picture(3, 3, seed))] for seed in range(24)]
    finely = {"size": {"longest_edge": 240}}  # 101 views of 1,728 bytes
    tracemalloc.start()
    prompts = [llm._processor.chat_prompt(Conversation(each, image_options=finely)) for each in chats]
    in_arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, Image.__file__)])
    tracemalloc.stop()
    assert 101 * 1728 < sum(trace.size for trace in in_arrays.traces) < len(prompts) * 101 * 1728 / 4

    together = llm.chat(chats[:8], every_logprob(2))
    lonely = open_llm(folder, threads=1)
    for each, result in zip(chats, together, strict=False):
        assert np.array_equal(logprobs(result), logprobs(lonely.chat(each, every_logprob(2))[0]))


def test_the_caches_are_keyed_on_the_pixels(folder):
    llm = open_llm(folder, threads=1)
    first = ask(llm, WIDE, "What is it?")
    assert ask(llm, saved(WIDE, "WEBP", lossless=True), "Where is it?").num_cached_tokens >= 80
    ask(llm, "Other words come first. ", WIDE)
    assert metric(llm, RUNS) == VIEWS
    other = ask(llm, picture(90, 50, seed=8), "What is it?")
    assert other.prompt_token_ids == first.prompt_token_ids and other.num_cached_tokens == 0
    assert not np.array_equal(logprobs(other), logprobs(first))
    assert metric(llm, RUNS) == 2 * VIEWS
    llm.generate({"prompt": "<image>", "multi_modal_data": {"image": WIDE}, "cache_salt": "mine"})
    assert metric(llm, RUNS) == 3 * VIEWS


def test_the_same_bytes_in_another_shape_are_another_image():
    llm, flat = open_llm(tower_folder("qwen3-vl"), threads=1), np.full((32, 64, 3), 99, np.uint8)
    wide, tall = (ask(llm, {"type": "image", "image": each}) for each in (flat, flat.reshape(64, 32, 3)))
    assert wide.prompt_token_ids == tall.prompt_token_ids and tall.num_cached_tokens == 0
    assert metric(llm, RUNS) == 2


def test_the_encoder_cache_keeps_to_its_size(folder):
    llm = open_llm(folder, threads=1, encoder_cache_bytes=VIEWS * 9 * 64 * 4, enable_prefix_caching=False)
    for image, encodings in ((WIDE, 1), (WIDE, 1), (TALL, 2), (WIDE, 3)):
        ask(llm, image)
        assert metric(llm, RUNS) == encodings * VIEWS


def test_the_cache_on_disk_is_keyed_on_the_image_and_the_tower(folder, mmproj, tmp_path):
    def cached_tokens(image, tower):
        llm = open_llm(folder, threads=1, mmproj=tower, prompt_cache_dir=tmp_path / "cache")
        found = ask(llm, image, "What is in this picture?").num_cached_tokens
        eventually(lambda: metric(llm, "livepath:prompt_cache_pending_bytes") == 0)
        return found, metric(llm, RUNS)

    other = rewritten(
        mmproj,
        tmp_path / "b.gguf",
        lambda _, tensors: tensors.update({"v.post_ln.bias": tensors["v.post_ln.bias"] + 1}),
    )
    assert cached_tokens(WIDE, mmproj) == (0, VIEWS)
    assert cached_tokens(WIDE, mmproj) == (112, 0)
    assert cached_tokens(picture(90, 50, seed=8), mmproj) == cached_tokens(WIDE, other) == (0, VIEWS)


def test_replicas_are_chosen_by_an_image_s_content():
    def hashes(**body):
        return prefix_hashes(json.dumps(body).encode(), 64, 0)

    file, question = bytes(200_000), "What is in this picture? " * 8
    chat = hashes(messages=[user(file, question)])
    source = {"type": "base64", "media_type": "image/png", "data": encoded(file)}
    assert hashes(messages=[user({"type": "image", "source": source}, question)]) == chat
    assert (
        hashes(input=[user({"type": "input_image", "image_url": data_url(file), "detail": "auto"}, question)])
        == chat
    )
    assert hashes(messages=[{"content": question, "images": [encoded(file)]}]) == chat
    assert hashes(prompt=question, images=[encoded(file)]) == chat
    assert hashes(messages=[user(file, "Another question? " * 9)])[:32] == chat[:32] != chat
    assert not set(hashes(messages=[user(file + b"a", question)])) & set(chat)


@pytest.fixture(scope="module")
def mmproj(folder, tmp_path_factory):
    """Written with the `gguf` package's own tables. `pytest -m llama_cpp` uses llama.cpp's converter."""
    path = tmp_path_factory.mktemp("mmproj") / "mmproj-tiny-f16.gguf"
    names, writer = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2), gguf.GGUFWriter(path, "clip")
    writer.add_clip_projector_type("idefics3")
    for key, value in {
        "projection_dim": 64,
        "image_size": 24,
        "preproc_image_size": 60,
        "patch_size": 4,
        "embedding_length": 40,
        "feed_forward_length": 52,
        "block_count": 2,
        "head_count": 2,
        "projector_scale_factor": 2,
        "image_mean": [0.4, 0.5, 0.6],
        "image_std": [0.3, 0.5, 0.4],
    }.items():
        getattr(writer, f"add_vision_{key}")(value)
    for name, tensor in load_file(folder / "model.safetensors").items():
        if "vision_model" in name or "connector" in name:
            writer.add_tensor(names.get_name(name, (".weight", ".bias")), tensor.float().numpy())
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    return path


def as_gguf(folder, tmp_path):
    text = edited_copy(folder, tmp_path / "text")
    definition = json.loads((text / "tokenizer.json").read_text())
    definition["pre_tokenizer"]["use_regex"] = True  # GGUF names only published ways to split text
    (text / "tokenizer.json").write_text(json.dumps(definition))
    return written(text, tmp_path / "tiny-BF16.gguf", "BF16")


@pytest.mark.parametrize("api_routes", [["tree"], []], ids=["listed", "bare mirror"])
def test_one_mmproj_is_downloaded_with_a_gguf_model(hub, folder, mmproj, tmp_path, api_routes):  # noqa: F811
    files = {"tiny-BF16.gguf": as_gguf(folder, tmp_path).read_bytes(), mmproj.name: mmproj.read_bytes()}
    hub.repositories["org/tiny-GGUF"], hub.api_routes = (
        files | {"mmproj-tiny-Q8_0.gguf": b"other"},
        api_routes,
    )
    settings = {"dtype": "float32", "threads": 1, "tokenizer": folder}
    open_llm("org/tiny-GGUF:BF16", language_model_only=True, **settings)
    assert hub.sent == ["tiny-BF16.gguf"]
    open_llm("org/tiny-GGUF:BF16", **settings)
    hub.stop()
    assert_equals_transformers(open_llm("org/tiny-GGUF:BF16", **settings), "smolvlm", "one")
    assert hub.sent == list(files)


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3-vl-moe"])
def test_qwen3_vl_s_decoder_is_written_as_gguf(name, tmp_path):
    file = as_gguf(tower_folder(name), tmp_path)
    fields = gguf.GGUFReader(file).fields
    assert fields[f"{name.replace('-', '')}.rope.dimension_sections"].contents() == [7, 5, 4, 0]
    actual, expected = (scored(each, dtype="float32", threads=1) for each in (file, tower_folder(name)))
    assert np.abs(actual - expected).max() < 1e-4


def test_a_gguf_model_finds_its_own_mmproj_beside_it(folder, mmproj, tmp_path):
    model = as_gguf(folder, tmp_path)
    settings = {"dtype": "float32", "threads": 1, "tokenizer": folder}
    with pytest.raises(RequestError, match="only with its mmproj file"):
        ask(open_llm(model, **settings), WIDE)

    def as_an_older_file(keys, tensors):
        swapped = {
            name.replace("_up", "_x").replace("_down", "_up").replace("_x", "_down"): each
            for name, each in tensors.items()
        }
        tensors.update(swapped)

    rewritten(mmproj, tmp_path / "tiny.mmproj-Q8_0.gguf", as_an_older_file)
    rewritten(
        mmproj,
        tmp_path / "mmproj-other-f16.gguf",
        lambda keys, _: keys.update({"clip.vision.image_std": [9.0] * 3}),
    )
    rewritten(
        mmproj,
        tmp_path / "mmproj-tiny-f16.gguf",
        lambda keys, _: keys.update({"clip.vision.projection_dim": 32}),
    )
    assert_equals_transformers(open_llm(model, **settings), "smolvlm")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("clip.projector_type", "pixtral", "unsupported projector type 'pixtral'"),
        ("clip.projector_type", "gemma3", "for another family"),
        ("clip.vision.projection_dim", 32, "width 32, and this one's is 64"),
        ("clip.vision.patch_size", 0, "patch_size"),
        ("general.architecture", "llama", "not an mmproj file"),
    ],
)
def test_a_wrong_mmproj_is_refused(folder, mmproj, tmp_path, key, value, cause):
    wrong = rewritten(mmproj, tmp_path / "a.gguf", lambda keys, _: keys.update({key: value}))
    with pytest.raises(ModelError, match=cause):
        open_llm(folder, mmproj=wrong)


def test_a_tower_that_cannot_load_fails_only_its_requests(folder, mmproj, tmp_path):
    broken = copy_with_weights(
        folder, tmp_path / "a", lambda weights: weights.pop("model.vision_model.post_layernorm.bias")
    )
    changed = shutil.copy(mmproj, tmp_path)
    models = {
        "no tensor v.post_ln.bias": open_llm(broken, threads=1),
        "has changed": open_llm(folder, mmproj=changed, threads=1),
    }
    with open(changed, "ab") as file:
        file.write(b"more")
    for cause, llm in models.items():
        with pytest.raises(ModelError, match=cause):
            ask(llm, WIDE)
        assert ask(llm, "Words").outputs[0].token_ids


def test_a_model_without_a_usable_tower_still_answers_text(folder, tmp_path, caplog):
    config = json.loads((folder / "config.json").read_text())["vision_config"]
    odd = edited_copy(folder, tmp_path / "odd", vision_config=config | {"hidden_act": "relu"})
    other_tiles = edited_copy(folder, tmp_path / "tiles", vision_config=config | {"image_size": 26})
    for llm, cause in (
        (open_llm(odd, threads=1), "cannot be used"),
        (open_llm(other_tiles, threads=1), "cannot be used"),
        (open_llm(folder, language_model_only=True, threads=1), "turned off"),
        (open_llm(folder, limit_mm_per_prompt="image=0,video=0", threads=1), "turned off"),
    ):
        with pytest.raises(RequestError, match=cause):
            ask(llm, WIDE)
        assert ask(llm, "Words").outputs[0].token_ids
    assert "will not take images: Cannot use the vision config" in caplog.text
    for bad in ({"limit_mm_per_prompt": {"image": -1}}, {"mm_processor_kwargs": {"size": 5}}):
        with pytest.raises(SettingsError, match=next(iter(bad)).replace("_", "-")):
            open_llm(folder, **bad)


def test_an_adapter_that_is_served_as_the_model_changes_the_tower_too(folder, tmp_path):
    name, (a, b) = (
        "model.vision_model.encoder.layers.1.self_attn.v_proj",
        (torch.ones(1, 40) / 4, torch.eye(40, 1)),
    )
    twin = copy_with_weights(
        folder,
        tmp_path / "twin",
        lambda weights: weights.update({f"{name}.weight": weights[f"{name}.weight"].float() + b @ a}),
    )
    (adapter := tmp_path / "adapter").mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": str(folder), "r": 1, "lora_alpha": 1}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    pair = {
        f"base_model.model.{name}.lora_{part}.weight": each for part, each in zip("AB", (a, b), strict=True)
    }
    save_file(pair, adapter / "adapter_model.safetensors")
    merged, expected, plain = (
        logprobs(ask(open_llm(each, dtype="float32", threads=1), WIDE)) for each in (adapter, twin, folder)
    )
    assert np.abs(merged - expected).max() < 1e-4 < np.abs(merged - plain).max()


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages %}{{ m.role + ': ' + m.content }}{% endfor %}",
        "{% for m in messages %}{{ m.role }}: {% for p in m.content %}"
        "{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}{% endfor %}",
    ],
    ids=["only text", "only parts"],
)
def test_a_template_is_given_content_in_the_form_that_it_shows(folder, template):
    messages = [{"role": "system", "content": "Be brief."}, user("See ", WIDE, ".")]
    (result,) = open_llm(folder, chat_template=template, threads=1).chat(messages, every_logprob(1))
    assert result.prompt == "system: Be brief.user: See <image>."
