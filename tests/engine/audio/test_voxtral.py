"""A tiny Voxtral, against mistral-common and transformers."""

import json
import shutil

import numpy as np
import openai
import pytest
from click.testing import CliRunner

from livepath import LLM
from livepath.checkpoint.tekken import read_tekken
from livepath.cli.main import main
from livepath.errors import ModelError, RequestError
from tests.engine.audio.voxtrals import (
    CHATS,
    LONG,
    OTHER,
    SHORT,
    TRANSCRIPTIONS,
    audio_part,
    reference,
    tekken,
    user,
    voxtral_folder,
)
from tests.engine.checkpoints import edited_copy
from tests.engine.probes import every_logprob, logprobs, metric, open_llm, serving

QUESTION = "What is that sound in the recording?"


def open_voxtral(**settings):
    return open_llm(voxtral_folder(), threads=1, **settings)


@pytest.fixture(scope="module")
def voxtral():
    return open_voxtral()


@pytest.fixture(scope="module")
def in_float32():
    return open_voxtral(dtype="float32")


@pytest.mark.parametrize("name", CHATS)
def test_a_chat_has_the_reference_tokens_and_logits(voxtral, in_float32, name):
    token_ids, expected = reference(name)
    for llm, tolerance in ((in_float32, 1e-4), (voxtral, 0.03)):
        (result,) = llm.chat(CHATS[name], every_logprob(1))
        assert result.prompt_token_ids == token_ids
        assert np.abs(logprobs(result) - expected).max() < tolerance


@pytest.mark.parametrize("name", TRANSCRIPTIONS)
def test_a_transcription_has_the_reference_tokens_and_logits(in_float32, name, monkeypatch):
    (data, language), (token_ids, expected) = TRANSCRIPTIONS[name], reference(name)
    ran, add = [], in_float32._engine.add
    monkeypatch.setattr(in_float32._engine, "add", lambda sequences: add(ran.extend(sequences) or sequences))
    in_float32.transcribe(data, language=language, max_tokens=1)
    assert ran[0].token_ids == [*token_ids, expected.argmax()]


@pytest.mark.parametrize(
    ("version", "files"),
    [("v7", ["tokenizer.json"]), ("v11", ["tekken.json"]), ("v13", ["tekken.json", "tokenizer.json"])],
)
def test_other_versions_and_a_converted_tokenizer_have_the_reference_tokens(tmp_path, version, files):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    folder = shutil.copytree(
        voxtral_folder(), tmp_path / "model", ignore=shutil.ignore_patterns("tekken.json")
    )
    (tmp_path / "tekken.json").write_text(json.dumps(tekken(version=version)))
    (tmp_path / "tokenizer.json").write_text(read_tekken(tmp_path / "tekken.json").definition)
    for file in files:
        shutil.copy(tmp_path / file, folder)
    llm, mistral = open_llm(folder, threads=1), MistralTokenizer.from_file(str(tmp_path / "tekken.json"))
    tools = [{"type": "function", "function": {"name": "look", "description": "See", "parameters": {}}}]
    again = [{"role": "assistant", "content": "A tree."}, {"role": "user", "content": "And now?"}]
    for messages, offered in ((CHATS["one"], None), (CHATS["tools"] + again, tools)):
        expected = mistral.encode_chat_completion(ChatCompletionRequest.from_openai(messages, offered)).tokens
        assert llm.chat(messages, every_logprob(1), tools=offered)[0].prompt_token_ids == expected


def test_a_capture_and_its_replays_equal_eager():
    captured, eager = open_voxtral(), open_voxtral(enforce_eager=True)
    (first,), (second,) = (llm.chat(CHATS["one"], every_logprob(6)) for llm in (captured, eager))
    assert np.array_equal(logprobs(first), logprobs(second))
    # After the prompt, a step runs cold. The next is captured and replayed, and so are three more.
    assert [metric(llm, "livepath:graph_replays_total") for llm in (captured, eager)] == [4, 0]


def test_the_prefix_cache_is_keyed_on_the_audio():
    llm = open_voxtral()

    def ask(*parts):
        (result,) = llm.chat([user(*parts)], every_logprob(2))
        return result

    first, other, again = ask(SHORT, QUESTION), ask(OTHER, QUESTION), ask(SHORT, QUESTION)
    assert first.prompt_token_ids == other.prompt_token_ids
    assert (other.num_cached_tokens, again.num_cached_tokens) == (0, 384)
    assert np.array_equal(logprobs(first), logprobs(again))
    assert np.abs(logprobs(first) - logprobs(other)).max() > 1e-3
    # A later clip does not disturb what comes before it.
    assert ask(SHORT, QUESTION, OTHER).num_cached_tokens == 384


@pytest.mark.parametrize("is_asynchronous", [False, True])
def test_chunks_company_and_preemption_change_nothing(voxtral, is_asynchronous):
    chats, params = [[user(SHORT, QUESTION)], [user(OTHER, QUESTION)]], every_logprob(40)
    blocks, block_bytes = 52, 2 * 2 * 16 * 16 * 2
    cramped = open_voxtral(
        max_num_batched_tokens=50,
        kv_cache_memory_bytes=blocks * block_bytes,
        enable_prefix_caching=False,
        async_scheduling=is_asynchronous,
    )
    for chat, result in zip(chats, cramped.chat(chats, params), strict=True):
        assert np.array_equal(logprobs(result), logprobs(voxtral.chat(chat, params)[0]))
    assert metric(cramped, "vllm:num_preemptions_total") > 0


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (audio_part(b""), "empty"),
        (audio_part(SHORT[:30]), "truncated"),
        ({"type": "input_audio", "input_audio": {"data": "not base64!"}}, "base64"),
        ({"type": "input_audio", "input_audio": None}, "no data"),
        ({"type": "audio_url", "audio_url": {"url": "https://example.invalid/a.wav"}}, "No URL is fetched"),
        ({"type": "image_url"}, "image_url"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_part_is_refused(voxtral, part, cause):
    with pytest.raises(RequestError, match=cause) as caught:
        voxtral.chat([{"role": "user", "content": [part]}])
    assert caught.value.param == "messages"


def test_limits_cover_all_of_a_requests_audio():
    with pytest.raises(RequestError, match="--max-audio-seconds"):
        open_voxtral(max_audio_seconds=45).chat([user(SHORT, LONG)])
    with pytest.raises(RequestError, match="maximum context length is 700"):
        open_voxtral(max_model_len=700).transcribe(LONG)


def test_what_voxtral_cannot_do_is_refused(voxtral):
    for option in ({"prompt": "Names"}, {"translate": True}, {"timestamps": True}, {"language": "english"}):
        with pytest.raises(RequestError, match=next(iter(option))):
            voxtral.transcribe(SHORT, **option)
    with pytest.raises(RequestError, match="leaves out"):
        open_voxtral(chat_template="{{ messages[0].content[:20] }}").chat(CHATS["one"])


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("tekken.json", {"vocab": [{"token_bytes": "A"}]}, "base64"),
        ("tekken.json", {"config": {}}, "config.pattern"),
        ("tekken.json", {"special_tokens": []}, r"lacks \[BEGIN_AUDIO\]"),
        ("config.json", {"audio_config": {"intermediate_size": 7}}, "intermediate_size"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, file, change, cause):
    with pytest.raises(ModelError, match=cause):
        LLM(edited_copy(voxtral_folder(), tmp_path, file, **change), threads=1)


def test_it_cannot_be_written_as_gguf(tmp_path):
    result = CliRunner().invoke(
        main, ["quantize", str(voxtral_folder()), "-o", str(tmp_path / "voxtral.gguf")]
    )
    assert result.exit_code == 1 and "has no GGUF form" in result.output


def test_the_sdk_transcribes_and_chats(voxtral):
    with serving("serve", voxtral_folder(), "--served-model-name", "voxtral", "--threads", "1") as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
        request = {
            "model": "voxtral",
            "file": LONG,
            "language": "fr",
            "extra_body": {"max_completion_tokens": 9},
        }
        text = voxtral.transcribe(LONG, language="fr", max_tokens=9).text
        *deltas, done = client.audio.transcriptions.create(**request, stream=True)
        assert text and client.audio.transcriptions.create(**request).text == text
        assert "".join(delta.delta for delta in deltas) == done.text == text
        assert done.usage.input_tokens == len(reference("long")[0])
        chat = client.chat.completions.create(
            model="voxtral", messages=CHATS["one"], max_tokens=5, temperature=0
        )
        assert (
            chat.choices[0].message.content == voxtral.chat(CHATS["one"], every_logprob(5))[0].outputs[0].text
        )


def test_a_window_is_encoded_once_however_it_is_chunked():
    llm = open_voxtral(max_num_batched_tokens=16)
    llm.chat([user(SHORT, QUESTION)], every_logprob(1, n=3))
    assert metric(llm, "livepath:encoder_runs_total") == 1


def test_a_step_keeps_to_its_encoder_budget(monkeypatch):
    """The budget is one window, so a step that is shared between two prompts encodes for only one."""
    config = json.loads((voxtral_folder() / "config.json").read_text())["audio_config"]
    window = config["max_source_positions"] * config["hidden_size"] // config["intermediate_size"]
    chats = [[user(LONG, QUESTION)], [user(SHORT, QUESTION)], [user(OTHER, QUESTION)]]
    expected = [logprobs(result) for result in open_voxtral().chat(chats, every_logprob(2))]

    llm, counts = open_voxtral(max_num_batched_tokens=window), [0]
    step, add = llm._engine.step, llm._engine.add
    # As separate requests, as a server would queue them. The prompts of one call are computed in turn.
    monkeypatch.setattr(llm._engine, "add", lambda sequences: [add([each]) for each in sequences])
    monkeypatch.setattr(
        llm._engine, "step", lambda: [step(), counts.append(metric(llm, "livepath:encoder_runs_total"))][0]
    )
    actual = [logprobs(result) for result in llm.chat(chats, every_logprob(2))]
    assert np.array_equal(actual, expected)
    assert np.diff(counts).max() == 1 and counts[-1] >= 4
