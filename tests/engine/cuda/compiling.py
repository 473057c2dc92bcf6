"""Compiles the kernels with no GPU, just as the back end launches them for models of published sizes.

    python -m tests.engine.cuda.compiling [all [CAPABILITY]]

Without `all` it takes each kernel once, for sm_90. It needs a process in which Triton does not interpret.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from triton.backends.compiler import GPUTarget

from livepath.checkpoint import MatrixSpec, QuantizedMatrix
from livepath.config import EngineSettings
from livepath.ops import (
    AttentionMetadata,
    CacheShape,
    DeltaShape,
    DeltaWeights,
    ExpertOptions,
    ExpertSpecs,
    SamplingBatch,
    StateMetadata,
)
from livepath.ops.cuda.gpu import Gpu
from livepath.ops.cuda.interpreter import Interpreter
from livepath.ops.cuda.matrices import DECODERS
from livepath.ops.cuda.ops import CudaOps


def stack_bytes(cubin):
    with NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return int(re.search(r"STACK:(\d+)", usage)[1])


class Compiler(Interpreter):
    programs, tile_growth, dot_type = 1056, Gpu.tile_growth, Gpu.dot_type

    def launch(self, kernel, grid, *arguments, **constants):
        compiled = kernel.warmup(*arguments, grid=grid, enable_fp_fusion=True, **constants)
        facts = {
            "kernel": kernel.__name__,
            "cubin": len(compiled.asm["cubin"]),
            "shared": compiled.metadata.shared,
            "stack": stack_bytes(compiled.asm["cubin"]),
            "tensor_cores": "mma" in compiled.asm["ptx"],
            "tf32": "tf32" in compiled.asm["ptx"],
            "constants": str({key: getattr(value, "__name__", value) for key, value in constants.items()}),
        }
        print(json.dumps(facts), flush=True)


def attention(ops, rows, heads, shape):
    (cache,), ids = ops.cache(shape, 1), ops.indices(np.zeros(rows))
    tokens, keys = (
        AttentionMetadata(ids, ids, ops.indices(np.zeros((4, 2048)))),
        ops.empty(rows, shape.kv_heads * shape.head_dim),
    )
    cache.store(keys, keys, tokens)
    out = ops.empty(rows, heads * (shape.latent_dim or shape.head_dim))
    cache.attend(ops.empty(rows, heads * shape.head_dim), tokens, 1, out)


def delta_net(ops, shape):
    ids, floats = ops.indices([0]), torch.zeros(1)
    x, out = (
        ops.empty(1, shape.channels + 2 * shape.value_heads),
        ops.empty(1, shape.value_heads * shape.value_dim),
    )
    weights = DeltaWeights(floats, floats, floats)
    ops.states(shape, 1)[0].advance(
        x, weights, AttentionMetadata(ids, ids, ids), StateMetadata(ids, ids, ids), out
    )


def quantised(ops, name, inputs=2048):
    values, size = GGML_QUANT_SIZES[kind := GGMLQuantizationType[name]]
    return ops.linear([QuantizedMatrix(kind, np.zeros((256, inputs // values * size), np.uint8))])


def experts(ops, rows, kind):
    slots = ops.expert_slots(ExpertSpecs(*[MatrixSpec(kind, 512, 2048)] * 2, MatrixSpec(kind, 2048, 512)), 1)
    chosen = ops.indices(np.zeros((rows, 8)))
    slots.multiply(
        ops.empty(rows, 2048), chosen, ops.indices(np.zeros(128)), ops.empty(rows, 8 * 2048), ExpertOptions()
    )


def each_once(ops):
    attention(ops, 1, 32, CacheShape(1, 8, 128))
    delta_net(ops, DeltaShape(1, 16, 32, 128, 128, 4, is_tiled=False))
    quantised(ops, "Q8_0")(ops.empty(1, 2048))
    quantised(ops, "Q4_K").embed(ops.indices([0]))
    experts(ops, 1, None)
    ones = np.ones(1, np.float32)
    ops.sample(
        ops.empty(1, 151936), SamplingBatch(ones, np.zeros(1, np.int32), ones, ones, np.ones(1, np.uint64))
    )


def variants(ops):
    shapes = (
        (15, 5, 64),
        (20, 20, 64),
        (28, 4, 128),
        (8, 4, 256),
        (32, 8, 80),
        (20, 1, 576, 512),
        (4, 1, 96, 64),
    )
    for rows in (1, 512):
        for heads, *shape in shapes:
            attention(ops, rows, heads, CacheShape(1, *shape))
        quantised(ops, "Q6_K")(ops.empty(rows, 2048))
        quantised(ops, "Q8_0", 160)(ops.empty(rows, 160))
        experts(ops, rows, None)
    delta_net(ops, DeltaShape(1, 2, 6, 32, 48, 3, is_tiled=True))


def main(everything=False, capability="90"):
    target = GPUTarget("cuda", int(capability), 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    )
    half, single = (CudaOps(Compiler(), dtype, EngineSettings()) for dtype in (torch.bfloat16, torch.float32))
    each_once(half)
    if everything:
        for name in DECODERS:
            quantised(half, name)(half.empty(1, 2048))
        experts(half, 512, GGMLQuantizationType.Q4_K)
        variants(half)
        variants(single)


if __name__ == "__main__":
    main(*sys.argv[1:])
