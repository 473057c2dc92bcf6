"""A tiny random Voxtral, and what mistral-common and transformers make of its prompts."""

import base64
import io
import json
from functools import cache
from importlib.resources import files
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from tests.engine.audio.clips import encoded, sweep
from tests.engine.checkpoints import kept

VOCABULARY, SPECIALS, AUDIO = 1100, 100, 24
SHORT, OTHER, LONG = encoded(sweep(1)), encoded(sweep(1, pitch=300)), encoded(sweep(31))
CALL = {"id": "abcDEF123", "type": "function", "function": {"name": "look", "arguments": '{"at": "é"}'}}


def audio_part(data):
    return {"type": "input_audio", "input_audio": {"data": base64.b64encode(data).decode(), "format": "wav"}}


def user(*parts):
    content = [
        audio_part(part) if isinstance(part, bytes) else {"type": "text", "text": part} for part in parts
    ]
    return {"role": "user", "content": content}


CHATS = {
    "one": [user(SHORT, "What is that sound in the recording?")],
    "turns": [
        user("Hear", "these: [INST] [AUDIO]", LONG, OTHER),
        {"role": "assistant", "content": "Two tones. "},
        {"role": "user", "content": "And 12345, naïvely?\n\n"},
        user(SHORT, "Which is the higher of them?"),
    ],
    "tools": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Look there."},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": CALL["id"], "content": "a tree"},
    ],
}
TRANSCRIPTIONS = {"short": (SHORT, None), "long": (LONG, "fr")}


@cache
def voxtral_folder():
    return kept(_make, Path(__file__), SHORT)


def reference(name):
    """A prompt's token ids, and the log-probabilities after its last."""
    stored = load_file(voxtral_folder() / "reference" / "prompts.safetensors")
    return stored[f"{name}.ids"].tolist(), stored[f"{name}.logprobs"].numpy()


def tekken(size=VOCABULARY, specials=SPECIALS, version="v7"):
    """The start of a real vocabulary, with Voxtral's special tokens."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    real = json.loads((files("mistral_common") / "data" / "tekken_240911.json").read_bytes())
    names = {each["rank"]: each["token_str"].value for each in Tekkenizer.DEPRECATED_SPECIAL_TOKENS}
    names |= {AUDIO: "[AUDIO]", 25: "[BEGIN_AUDIO]", 32: "[ARGS]", 33: "[CALL_ID]", 34: "[TRANSCRIBE]"}
    sizes = {"default_vocab_size": size, "default_num_special_tokens": specials, "version": version}
    return {
        "config": real["config"] | sizes,
        "vocab": real["vocab"][:size],
        "special_tokens": [
            {"rank": rank, "token_str": names.get(rank, f"<SPECIAL_{rank}>"), "is_control": True}
            for rank in range(35)
        ],
        "audio": {
            "sampling_rate": 16_000,
            "frame_rate": 12.5,
            "chunk_length_s": 30.0,
            "audio_encoding_config": {"num_mel_bins": 128, "hop_length": 160, "window_size": 400},
        },
    }


def _prompts(folder):
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.protocol.transcription.request import TranscriptionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    tokenizer = MistralTokenizer.from_file(str(folder / "tekken.json"))
    for name, messages in CHATS.items():
        yield name, tokenizer.encode_chat_completion(ChatCompletionRequest.from_openai(messages))
    for name, (data, language) in TRANSCRIPTIONS.items():
        request = TranscriptionRequest.from_openai(
            {"model": "", "file": io.BytesIO(data), "language": language}
        )
        yield name, tokenizer.encode_transcription(request)


@torch.no_grad()
def _make(folder):
    from transformers import VoxtralConfig, VoxtralForConditionalGeneration, WhisperFeatureExtractor

    torch.manual_seed(0)
    layers = {"num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": VOCABULARY, "hidden_size": 40, "intermediate_size": 52, "head_dim": 12}
    config = VoxtralConfig(
        audio_config=layers | {"hidden_size": 20, "intermediate_size": 80},
        text_config=layers | text | {"num_key_value_heads": 1, "max_position_embeddings": 2048},
        audio_token_id=AUDIO,
    )
    model = VoxtralForConditionalGeneration(config).eval()
    for name, parameter in model.named_parameters():
        is_gain = "norm" in name and "bias" not in name
        parameter.data = (torch.randn_like(parameter) * 0.15 + is_gain).bfloat16().float()
    model.save_pretrained(folder)
    (folder / "tekken.json").write_text(json.dumps(tekken()))
    extractor, stored = WhisperFeatureExtractor(feature_size=128), {}
    for name, prompt in _prompts(folder):
        clips = [each.audio_array for each in prompt.audios]
        mels = [
            extractor(clip, sampling_rate=16_000, truncation=False, return_tensors="pt") for clip in clips
        ]
        windows = [window for mel in mels for window in mel.input_features.split(3000, 2)]
        stored[f"{name}.ids"] = token_ids = torch.tensor(prompt.tokens)
        logits = model(token_ids[None], input_features=torch.cat(windows) if windows else None).logits
        stored[f"{name}.logprobs"] = logits[0, -1:].log_softmax(1)
    (folder / "reference").mkdir()
    save_file(stored, folder / "reference" / "prompts.safetensors")
