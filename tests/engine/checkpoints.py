"""Tiny random checkpoints, saved by transformers."""

import hashlib
import json
import random
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

KEPT = Path(__file__).parents[2] / "build" / "checkpoints"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 259
END = 258
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# Widths that are whole blocks of every quantised type.
WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "head_dim": 64}
GRANITE = {
    "model_type": "granite",
    "attention_multiplier": 0.11,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.75,
    "tie_word_embeddings": True,
}
MOE = GRANITE | {"model_type": "granitemoe", "num_local_experts": 7, "num_experts_per_tok": 3}


def byte_tokenizer():
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|pad|>", "<|im_start|>", "<|im_end|>"])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=TEMPLATE)


def kept(make, recipe_file, *options):
    """A folder that `make` fills once: importing transformers takes longer than most gates' tests do."""
    sources = [file.read_bytes() for file in (Path(__file__), recipe_file)]
    recipe = repr((sources, version("transformers"), torch.__version__, options))
    folder = KEPT / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    if not folder.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        make(unfinished := Path(mkdtemp(dir=KEPT)))
        with suppress(OSError):  # another worker finished first
            unfinished.rename(folder)
    return folder


def save_llama(folder, **options):
    made = kept(lambda empty: _make_llama(empty, **options), Path(__file__), options)
    shutil.copytree(made, folder, dirs_exist_ok=True)
    return folder


def _make_llama(folder, dtype=torch.bfloat16, max_shard_size="1GB", model_type="llama", **config):
    """No width is a multiple of a vector, and every gain and bias is random, so that none can hide a bug."""
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {
        "vocab_size": VOCABULARY,
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "head_dim": 24,
        "max_position_embeddings": 1024,
        "eos_token_id": END,
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape | config))
    for name, parameter in model.named_parameters():
        parameter.data = (torch.randn_like(parameter) * 0.12 + ("norm" in name)).to(dtype)
    model.save_pretrained(folder, max_shard_size=max_shard_size)
    byte_tokenizer().save_pretrained(folder)
    return folder


def edited_copy(source, folder, file="config.json", **changes):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def copy_with_weights(source, folder, edit):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    weights = load_file(source / "model.safetensors")
    edit(weights)
    save_file(weights, folder / "model.safetensors")
    return folder


def random_prompt(length, seed=0):
    return random.Random(seed).choices(range(1, 256), k=length)
