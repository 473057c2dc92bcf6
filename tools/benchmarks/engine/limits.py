"""The machine's measured limits, and the most tokens per second that they allow."""

import math
import subprocess
from dataclasses import dataclass
from pathlib import Path

from livepath.checkpoint.gguf.header import read_header
from livepath.checkpoint.gguf.names import BLOCK


@dataclass(frozen=True)
class Limits:
    bytes_read: float
    float_operations: float
    byte_operations: float

    def tokens_per_second(self, file: Path, tokens: int, is_prefill: bool) -> float:
        """If a step of so many tokens did nothing but its matrix products, reading each weight once."""
        header = read_header(file)
        family = header.metadata["general.architecture"]
        used, count = (header.metadata.get(f"{family}.expert_{key}", 1) for key in ("used_count", "count"))
        reading = computing = 0.0
        head = "output.weight" if "output.weight" in header.tensors else "token_embd.weight"
        # Past the last layer that caches keys and values, a prompt needs only its last row.
        sharing = header.metadata.get(f"{family}.attention.shared_kv_layers", 0)
        last = header.metadata[f"{family}.block_count"] - sharing - (family != "deepseek2")
        for name, tensor in header.tensors.items():
            if name.endswith("token_embd.weight") and name != head:
                continue
            share = used / count if "_exps" in name else 1
            block = BLOCK.fullmatch(name)
            is_late = block and int(block[2]) >= last + (block[3][:7] in ("attn_q.", "attn_k.", "attn_v."))
            rows = 1 if is_prefill and (name == head or is_late) else tokens
            peak = self.float_operations if tensor.type.name in ("BF16", "F32") else self.byte_operations
            reading += tensor.size * (1 - (1 - share) ** tokens) / self.bytes_read
            computing += 2 * math.prod(tensor.shape) * share * rows / peak
        return tokens / max(reading, computing)


def measure_limits(folder: Path, threads: int) -> Limits:
    program = folder / "limits"
    flags = ["-O2", "-std=c++17", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run(["c++", *flags, Path(__file__).with_suffix(".cpp"), "-o", program], check=True)
    return Limits(*map(float, subprocess.check_output([program, str(threads)]).split()))
