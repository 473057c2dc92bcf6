import json

import pytest
import torch

from livepath import LLM
from livepath.errors import RankError, SettingsError
from tests.engine.audio.voxtrals import voxtral_folder
from tests.engine.checkpoints import copy_with_weights
from tests.engine.families import family_folder
from tests.engine.gguf_files import livepath
from tests.engine.parallel.probes import free_port, workers


def only_config(source, folder, **changes):
    """A refusal that needs no more than this comes before anything slow."""
    config = json.loads((source / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size", "sizes"),
    [
        (15, 5, 7, "1, 2, 3, 4, 5, 15"),
        (15, 5, 10, "1, 2, 3, 4, 5, 15"),
        (9, 3, 4, "1, 2, 3, 9"),
        (4, 1, 8, "1, 2, 4"),
    ],
)
def test_a_size_that_does_not_divide_the_heads(tiny, tmp_path, heads, kv_heads, size, sizes):
    model = only_config(tiny, tmp_path, num_attention_heads=heads, num_key_value_heads=kv_heads)
    complaint = f"--tensor-parallel-size {size} does not divide the {heads} attention heads and {kv_heads} KV"
    with pytest.raises(SettingsError, match=f"{complaint}.* are {sizes}\\.$"):
        LLM(model, tensor_parallel_size=size)


def test_a_size_beyond_the_width(tiny, tmp_path):
    with pytest.raises(SettingsError, match=r"size 6 does not divide the intermediate_size .* is 5"):
        LLM(only_config(tiny, tmp_path, intermediate_size=5), tensor_parallel_size=6)


def test_other_kinds_of_model(tmp_path):
    with pytest.raises(SettingsError, match=r"tensor-parallel-size 2 .*qwen3_5_text\) has recurrent layers"):
        LLM(only_config(family_folder("qwen3.5"), tmp_path), tensor_parallel_size=2)
    with pytest.raises(SettingsError, match=r"tensor-parallel-size 2 .*voxtral\) is a model of audio"):
        LLM(only_config(voxtral_folder(), tmp_path), tensor_parallel_size=2)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-tp 0", "--tensor-parallel-size"),
        ("-tp 2 --expert-cache 1GiB", "cannot go with --expert-cache"),
        ("-tp 2 --spec-method mtp", "cannot go with speculation by mtp"),
        ("-tp 3 --nnodes 2", "of 2 does not divide --tensor-parallel-size 3"),
        ("-tp 2 --nnodes 2 --node-rank 2 --headless", "--node-rank"),
        ("-tp 2 --nnodes 2 --node-rank 1", "only for `serve MODEL --headless`"),
        ("-tp 2 --headless", "--headless is for the nodes after the first"),
        ("-tp 2 --nnodes 2 --master-addr 0.0.0.0", "--master-addr"),
        ("-tp 2 --distributed-executor-backend ray", "must be mp; got 'ray'"),
    ],
)
def test_flags_that_cannot_go_together(flags, complaint):
    done = livepath("serve", "no/such-model", "--port", 0, *flags.split())
    assert done.exit_code == 1
    assert complaint in done.output


def test_a_node_that_never_comes(tiny):
    with pytest.raises(RankError, match="Node 1 did not join within 1 seconds"):
        LLM(tiny, tensor_parallel_size=2, nnodes=2, master_port=free_port(), distributed_join_seconds=1)


def test_a_load_error_that_only_a_worker_meets_is_named(wide, tmp_path):
    name = "model.layers.1.mlp.up_proj.weight"
    model = copy_with_weights(wide, tmp_path, lambda weights: weights[name][-1].fill_(torch.inf))
    with pytest.raises(RankError, match=f"Rank 1 failed: Tensor {name} has a value that is not finite"):
        LLM(model, tensor_parallel_size=2, quantization="q8_0")
    assert not workers()
