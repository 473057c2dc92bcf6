"""Random quantised blocks, with every code and factor equally likely."""

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize

# Where each type keeps its fp16 scales.
SCALES_AT = {
    "Q8_0": [0],
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    **{name: [0] for name in ("IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S")},
}
# These have other scales: the bytes that hold them, the bits that are kept, and what is then added.
OTHER_SCALES = {"MXFP4": ([0], 3, 119), "NVFP4": ([0, 1, 2, 3], 31, 0), "IQ1_M": ([55], 0x8F, 0x10)}
NATIVE_TYPES = [*SCALES_AT, *OTHER_SCALES]
SCALES_AT["TQ2_0"] = [64]


def random_blocks(name, rows, inputs, seed=0, fill=None):
    """Bytes whose weights are about 0.1 in size. `fill` sets every byte but the scales."""
    kind, random = GGMLQuantizationType[name], np.random.default_rng(seed)
    values, size = GGML_QUANT_SIZES[kind]
    blocks = random.integers(256, size=(rows * inputs // values, size), dtype=np.uint8)
    if name in OTHER_SCALES:
        at, kept, added = OTHER_SCALES[name]
        if fill is not None:
            blocks[:, np.setdiff1d(range(size), at)] = fill
        blocks[:, at] = (blocks[:, at] & kept) + added
        return blocks.reshape(rows, -1)

    def set_scales(typical):
        for at in SCALES_AT[name]:
            scales = random.uniform(0.5, 1.5, (len(blocks), 1)) * random.choice([-1, 1], (len(blocks), 1))
            blocks[:, at : at + 2] = (scales * typical).astype(np.float16).view(np.uint8)

    set_scales(1)
    set_scales(0.1 / dequantize(blocks, kind).std())
    if fill is not None:
        scale_bytes = [at + byte for at in SCALES_AT[name] for byte in (0, 1)]
        blocks[:, np.setdiff1d(range(size), scale_bytes)] = fill
    return blocks.reshape(rows, -1)
