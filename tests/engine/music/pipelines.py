"""A tiny random MiniMax-Music3, saved by diffusers, and what diffusers makes with it."""

from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers

from tests.engine.checkpoints import kept

LYRICS = "[Verse] dropped\nMorning light [Oh] on the pine ^ still\n[chorus][x]\nSoftly, café"
DESCRIPTION = "# Mood\n- **Warm** folk, *slow* <|bpm 96|>\n\n---\nA soft voice"
SEED = 7
# 210 frames, which is two windows.
SONG = {"audio_duration": 8.4, "num_inference_steps": 3, "seed": SEED}
SHORT = SONG | {"audio_duration": 0.2}
MARKERS = [f"<|{name}_{side}|>" for name in ("im", "caption", "lyrics", "audio") for side in ("start", "end")]


@cache
def music_folder():
    return kept(_make, Path(__file__))


def reference(name):
    """What diffusers' stages gave for `SONG`, `SHORT`, or `SHORT` with no guidance."""
    return load_file(music_folder() / "reference" / f"{name}.safetensors")


def _components():
    import diffusers
    from transformers import Qwen3Config, Qwen3ForCausalLM

    language = Qwen3Config(
        vocab_size=168_059,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=8,
    )
    return {
        "language_model": Qwen3ForCausalLM(language),
        "rvq_depth_decoder": diffusers.MiniMaxMusic3RVQDepthDecoder(16, 2, 2, 20, audio_vocab_size=70),
        "condition_encoder": diffusers.MiniMaxMusic3ConditionEncoder(16, out_dim=12),
        "transformer": diffusers.MiniMaxMusic3Transformer1DModel(6, 12, 2, 2, 12, 20, 8, 10),
        "vocoder": diffusers.MiniMaxMusic3Vocoder(6, 10, 32),
    }


def _make(folder):
    import diffusers
    from transformers import Qwen2Tokenizer

    torch.manual_seed(0)
    models = _components()
    for model in models.values():
        for name, parameter in model.eval().named_parameters():
            is_gain = any(part in name for part in ("alpha", "layer_scale")) or (
                "norm" in name and "bias" not in name
            )
            parameter.data = (torch.randn_like(parameter) * 0.25 + is_gain).bfloat16().float()
    letters = {letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Qwen2Tokenizer(vocab=letters, merges=[])
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(
        num_train_timesteps=1, shift=1.0, invert_sigmas=True
    )
    pipeline = diffusers.MiniMaxMusic3Blocks().init_pipeline()
    pipeline.update_components(**models, tokenizer=tokenizer, scheduler=scheduler)
    pipeline.save_pretrained(str(folder))
    (folder / "reference").mkdir()
    for name, request, guidance in (("song", SONG, 1.7), ("short", SHORT, 1.7), ("unguided", SHORT, 0.0)):
        pipeline.update_components(guider=diffusers.ClassifierFreeGuidance(guidance_scale=guidance))
        save_file(_stages(pipeline, request), folder / "reference" / f"{name}.safetensors")


@torch.no_grad()
def _stages(pipeline, request):
    state = pipeline(
        prompt=DESCRIPTION,
        lyrics=LYRICS,
        audio_duration=request["audio_duration"],
        num_inference_steps=request["num_inference_steps"],
        generator=torch.Generator().manual_seed(request["seed"]),
        output_type="pt",
    )
    frames, windows = state.get("frame_hiddens"), state.get("latent_chunks")
    condition = pipeline.condition_encoder(frames[:, :200])
    stages = {
        "prompts": state.get("text_ids"),
        "frames": frames[0],
        "condition": condition[0],
        "velocity": pipeline.transformer(windows[0], torch.tensor([0.3]), condition).sample[0].T,
        "first_window": pipeline.vocoder(windows[0])[0],
        "samples": state.get("audios")[0],
    } | {f"latents_{index}": latents[0].T for index, latents in enumerate(windows)}
    return {name: tensor.contiguous().clone() for name, tensor in stages.items()}
