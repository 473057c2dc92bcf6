"""A tiny random checkpoint of each family that takes images, with what transformers makes of some chats."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.engine.checkpoints import kept
from tests.engine.images import pictures
from tests.engine.images.pictures import SMALL, TALL, WIDE

ANSWER_TOKENS = 12
# Each is a list of turns, and each turn a list of texts and pictures.
CHATS = {
    "one": [[WIDE, "What is this?"]],
    "several": [["Compare ", TALL, " with\n", SMALL, WIDE], ["They differ."], ["And this? ", TALL]],
}
_VOCABULARY = 320
_TURNS = ["<pad>", "<|im_start|>", "<|im_end|>"]
_TEXT = {
    "vocab_size": _VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "bos_token_id": None,
    "pad_token_id": 258,
    "eos_token_id": 260,
}
_TOWER = {"hidden_size": 40, "intermediate_size": 52, "patch_size": 4}
_SIGLIP = _TOWER | {"num_hidden_layers": 2, "num_attention_heads": 2}
_COLOURS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}

_SMOL = {
    "tokens": {"image_token": "<image>"},
    "more_tokens": ["<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    + [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)],
    "written": "<image>",
    "processor": ("Idefics3", {"image_seq_len": 9}),
    "images": ("Idefics3", _COLOURS | {"size": {"longest_edge": 60}, "max_image_size": {"longest_edge": 24}}),
    "config": {"text_config": _TEXT, "vision_config": _SIGLIP | {"image_size": 24}, "scale_factor": 2},
}
# As in the 2.2B models, whose patches of 14 pixels do not fill their tiles of 384.
_RAGGED = {
    "images": ("Idefics3", {"size": {"longest_edge": 76}, "max_image_size": {"longest_edge": 38}}),
    "config": {"text_config": _TEXT, "vision_config": _SIGLIP | {"image_size": 38}, "scale_factor": 3},
}

_MROPE = {"rope_type": "default", "rope_theta": 500.0, "mrope_interleaved": True}
_QWEN_TEXT = _TEXT | {"rope_parameters": _MROPE | {"mrope_section": [7, 5, 4]}}
_QWEN_TOWER = _TOWER | {"depth": 3, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 25}
_QWEN = {
    "tokens": {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    },
    "written": "<|vision_start|><|image_pad|><|vision_end|>",
    "processor": ("Qwen3VL", {}),
    "images": ("Qwen2VL", _COLOURS | {"patch_size": 4, "size": {"shortest_edge": 256, "longest_edge": 3500}}),
}
_DEEPSTACK = {"vision_config": _QWEN_TOWER | {"deepstack_visual_indexes": [0, 2]}}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
_QWEN35_TEXT = _TEXT | {
    "layer_types": ["full_attention", "linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": _MROPE | {"partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
}

# The window is shorter than an image.
_WINDOWS = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_GEMMA3 = {
    "tokens": {
        "image_token": "<image_soft_token>",
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
    },
    "written": "<start_of_image>",
    "processor": ("Gemma3", {"image_seq_length": 25}),
    "images": ("Gemma3", _COLOURS | {"size": {"height": 40, "width": 40}, "image_seq_length": 25}),
    "config": {
        "text_config": _TEXT | _WINDOWS | {"query_pre_attn_scalar": 32},
        "vision_config": _SIGLIP | {"image_size": 40},
        "mm_tokens_per_image": 25,
    },
}
_GEMMA4_TEXT = _TEXT | _WINDOWS | {"global_head_dim": 64, "num_hidden_layers": 4}
_GEMMA4_TEXT["layer_types"] = ["sliding_attention", "full_attention"] * 2
_BOTH_WAYS = _GEMMA4_TEXT | {"use_bidirectional_attention": "vision", "hidden_size_per_layer_input": 0}
_GEMMA4_TOWER = _SIGLIP | {
    "patch_size": 2,
    "head_dim": 24,
    "num_key_value_heads": 2,
    "position_embedding_size": 240,
}
_GEMMA4 = {
    "tokens": {
        "image_token": "<|image|>",
        "boi_token": "<|image>",
        "eoi_token": "<image|>",
        "audio_token": "<|audio|>",
        "boa_token": "<|audio>",
        "eoa_token": "<audio|>",
    },
    "more_tokens": ["<|video|>"],
    "written": "<|image|>",
    "processor": ("Gemma4", {"feature_extractor": None, "video_processor": None}),
    "images": ("Gemma4", {"patch_size": 2, "max_soft_tokens": 70}),
}

# Each one's model_type, and the rest of its recipe.
TOWERS = {
    "smolvlm": ("idefics3", _SMOL),
    "smolvlm-large": ("idefics3", _SMOL | _RAGGED),
    "qwen3-vl": ("qwen3_vl", _QWEN | {"config": _DEEPSTACK | {"text_config": _QWEN_TEXT}}),
    "qwen3-vl-moe": ("qwen3_vl_moe", _QWEN | {"config": _DEEPSTACK | {"text_config": _QWEN_TEXT | _EXPERTS}}),
    "qwen3.5": ("qwen3_5", _QWEN | {"config": {"text_config": _QWEN35_TEXT, **_DEEPSTACK}}),
    "gemma3": ("gemma3", _GEMMA3),
    "gemma4": (
        "gemma4",
        _GEMMA4
        | {"config": {"text_config": _BOTH_WAYS, "vision_config": _GEMMA4_TOWER | {"standardize": True}}},
    ),
    "gemma4-small": (
        "gemma4",
        _GEMMA4
        | {
            "config": {
                "text_config": _GEMMA4_TEXT
                | {
                    "hidden_size_per_layer_input": 8,
                    "vocab_size_per_layer_input": _VOCABULARY,
                    "num_kv_shared_layers": 2,
                },
                "vision_config": _GEMMA4_TOWER | {"use_clipped_linears": True, "num_key_value_heads": 1},
            }
        },
    ),
    "gemma4-unified": (
        "gemma4_unified",
        _GEMMA4
        | {
            "config": {
                "text_config": _BOTH_WAYS | {"num_kv_shared_layers": 2},
                "vision_config": {
                    "patch_size": 2,
                    "mm_embed_dim": 40,
                    "output_proj_dims": 40,
                    "mm_posemb_size": 80,
                },
                "audio_config": {"audio_embed_dim": 8},
            }
        },
    ),
}


def chat(name):
    return [
        pictures.user(*contents) | {"role": "assistant" if index % 2 else "user"}
        for index, contents in enumerate(CHATS[name])
    ]


def tower_folder(name):
    """Shared between tests and runs, so copy it before changing it."""
    return kept(
        lambda folder: _make(folder, *TOWERS[name]), Path(__file__), name, Path(pictures.__file__).read_text()
    )


def reference(name, chat_name):
    """transformers' prompt, its greedy answer, and the float32 log-probabilities after each token of both."""
    stored = np.load(tower_folder(name) / f"{chat_name}.npz")
    return stored["prompt"].tolist(), stored["answer"].tolist(), stored["logprobs"]


def _template(written):
    """A message that opens with an image is written differently, so the template must be given parts."""
    return (
        "{% for message in messages %}<|im_start|>{{ message.role }}"
        "{% if message.content is string %}:\n{{ message.content }}{% else %}"
        "{{ '\n' if message.content[0].type == 'image' else ':\n' }}{% for part in message.content %}"
        f"{{{{ '{written}' if part.type == 'image' else part.text }}}}{{% endfor %}}"
        "{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}"
    )


def _tokenizer(recipe):
    """Runs of newlines merge, as in the real vocabularies."""
    from transformers import PreTrainedTokenizerFast

    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĊĊĊ"]
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("Ċ", "Ċ"), ("ĊĊ", "Ċ")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([*_TURNS, *recipe["tokens"].values(), *recipe.get("more_tokens", ())])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|im_end|>",
        pad_token="<pad>",
        chat_template=_template(recipe["written"]),
        extra_special_tokens=recipe["tokens"],
    )


def _make(folder, model_type, recipe):
    import transformers

    tokenizer = _tokenizer(recipe)
    ids = {f"{role}_id": tokenizer.convert_tokens_to_ids(token) for role, token in recipe["tokens"].items()}
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(recipe["config"])), **ids)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, tensor in model.state_dict().items():
        tensor.copy_(_random(name, tensor, model_type))
    model.bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (image_class, options), (processor_class, arguments) = recipe["images"], recipe["processor"]
    images = getattr(transformers, f"{image_class}ImageProcessorPil")(**options)
    images.save_pretrained(folder)
    # The processors for video need torchvision, and are never called here.
    with mock.patch.object(transformers.ProcessorMixin, "check_argument_for_proper_class"):
        processor = getattr(transformers, f"{processor_class}Processor")(
            image_processor=images, tokenizer=tokenizer, **arguments
        )
    model = type(model).from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    for name, turns in CHATS.items():
        np.savez(folder / f"{name}.npz", **_answer(model, processor, turns))


def _answer(model, processor, turns):
    messages = [
        {
            "role": "assistant" if index % 2 else "user",
            "content": [
                {"type": "text", "text": each} if isinstance(each, str) else {"type": "image"}
                for each in contents
            ],
        }
        for index, contents in enumerate(turns)
    ]
    text = processor.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    shown = [each for contents in turns for each in contents if not isinstance(each, str)]
    inputs = dict(processor(text=[text], images=[shown], return_tensors="pt"))
    inputs.pop("num_soft_tokens_per_image", None)
    if model.config.model_type == "gemma4_unified":
        _merge_patches(inputs, model.config.vision_config.patch_size)
    with torch.no_grad(), _with_causal_full_layers(model):
        logits = model(**inputs).logits[0]
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=ANSWER_TOKENS,
            eos_token_id=None,
            output_logits=True,
            return_dict_in_generate=True,
        )
    prompt = inputs["input_ids"][0]
    logprobs = torch.cat([logits[:-1], *output.logits]).log_softmax(-1)
    return {"prompt": prompt, "answer": output.sequences[0, len(prompt) :], "logprobs": logprobs}


def _with_causal_full_layers(model):
    """The unified model has two masks in transformers. llama.cpp agrees with the one for a static cache."""
    if model.config.model_type != "gemma4_unified":
        return nullcontext()
    module = sys.modules[type(model).__module__]
    return mock.patch.object(module, "create_masks_for_generate", module.create_masks_for_vision_model)


def _merge_patches(inputs, patch):
    """The unified model's processor needs torchvision. It is Gemma 4's, with 3 x 3 patches joined."""
    values, places = inputs["pixel_values"], inputs["image_position_ids"]
    merged = torch.zeros(len(values), values.shape[1] // 9, 9 * values.shape[2])
    positions = torch.full((*merged.shape[:2], 2), -1)
    for image, (patches, own) in enumerate(zip(values, places, strict=True)):
        columns, rows = (own.amax(0) + 1).tolist()
        pixels = (
            patches[: rows * columns]
            .view(rows, columns, patch, patch, 3)
            .transpose(1, 2)
            .flatten(2, 3)
            .flatten(0, 1)
        )
        for token, (row, column) in enumerate(np.ndindex(rows // 3, columns // 3)):
            top, left = 3 * patch * row, 3 * patch * column
            merged[image, token] = pixels[top : top + 3 * patch, left : left + 3 * patch].flatten()
            positions[image, token] = torch.tensor([column, row])
    inputs.update(pixel_values=merged, image_position_ids=positions)


def _random(name, tensor, model_type):
    noise = torch.randn_like(tensor)
    if name.endswith(("_min", "_max")):  # tight enough to clip many values
        return (0.8 + 0.2 * noise.abs()) * (1 if name.endswith("_max") else -1)
    if model_type.startswith("gemma4") and "q_norm" in name:  # it stands in for the scale of the scores
        return (noise * 0.12 + 1) * len(tensor) ** -0.5
    if name.endswith("A_log"):
        return noise * 1.5 - 2.5
    is_gain = name.endswith(("std_scale", "layer_scalar")) or (
        name.endswith("weight") and ("norm" in name or "_ln" in name)
    )
    in_tower = ".visual." in name or ".vision_tower." in name
    adds_one = model_type in ("gemma3", "qwen3_5") and not in_tower and "linear_attn" not in name
    return noise * 0.12 + (is_gain and not adds_one)
