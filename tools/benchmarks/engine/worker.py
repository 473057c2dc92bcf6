"""One engine in a process of its own: `worker.py ENGINE MODEL THREADS`.

Each line of input is a method and its arguments as JSON, and each line of output is its result.
This file also runs in the peers' environment, so each engine is imported only when it is chosen.
"""

import ctypes
import json
import os
import random
import sys
import time
from importlib import import_module
from typing import Any

import numpy as np

_VOCABULARY = 49_000  # below that of every model that is timed
_BATCH = 2048  # the most tokens that llama.cpp takes in one call


def _prompts(count: int, tokens: int) -> list[list[int]]:
    return [random.choices(range(100, _VOCABULARY), k=tokens) for _ in range(count)]


class Livepath:
    def __init__(self, model: str, threads: int) -> None:
        from livepath.config import EngineSettings
        from livepath.runtime.loading import load_engine
        from livepath.runtime.speed import SpeedTest

        self._engine = load_engine(
            model, EngineSettings(threads=threads, max_model_len=8192, device="cpu", spec_method="none")
        )
        self._test = SpeedTest(self._engine)

    def prefill(self, tokens: int) -> float:
        return self._test.prefill(1, tokens)

    def decode(self, sequences: int, depth: int, tokens: int) -> float:
        return self._test.decode(sequences, depth, tokens)

    def save_logits(self, passage: list[int], file: str) -> None:
        np.save(file, self._engine.prompt_logits(passage).numpy())


class LlamaCpp:
    """Through its C API. It does no sampling: each step is fed random tokens."""

    def __init__(self, model: str, threads: int) -> None:
        self._api = api = import_module("llama_cpp")
        import_module("llama_cpp._logger").set_verbose(False)
        api.llama_backend_init()
        self._model = api.llama_model_load_from_file(model.encode(), api.llama_model_default_params())
        self._threads = threads
        self._batch = api.llama_batch_init(_BATCH, 0, 1)
        self._contexts: dict[tuple[int, int], Any] = {}

    def prefill(self, tokens: int) -> float:
        context = self._context(1, tokens, keep=0)
        start = time.perf_counter()
        for first in range(0, tokens, _BATCH):
            self._run(context, _prompts(1, min(_BATCH, tokens - first)), first)
        return tokens / (time.perf_counter() - start)

    def decode(self, sequences: int, depth: int, tokens: int) -> float:
        context = self._context(sequences, depth + tokens, keep=depth)
        if self._api.llama_memory_seq_pos_max(self._api.llama_get_memory(context), 0) < 0:
            self._run(context, _prompts(sequences, depth), 0)
        start = time.perf_counter()
        for position in range(depth, depth + tokens):
            self._run(context, _prompts(sequences, 1), position)
        return sequences * tokens / (time.perf_counter() - start)

    def save_logits(self, passage: list[int], file: str) -> None:
        api, context = self._api, self._context(1, len(passage), keep=0)
        self._run(context, [passage], 0, every_logit=True)
        width = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self._model))
        np.save(file, np.ctypeslib.as_array(api.llama_get_logits(context), (len(passage), width)))

    def quantize(self, source: str, target: str, kind: str) -> None:
        options = self._api.llama_model_quantize_default_params()
        options.ftype = getattr(self._api, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if self._api.llama_model_quantize(source.encode(), target.encode(), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not write {target}")

    def _context(self, sequences: int, length: int, keep: int) -> Any:
        api = self._api
        if (sequences, length) not in self._contexts:
            options = api.llama_context_default_params()
            options.n_threads = options.n_threads_batch = self._threads
            options.n_seq_max, options.n_ctx = sequences, sequences * (length + -length % 256)
            self._contexts[sequences, length] = api.llama_init_from_model(self._model, options)
        context = self._contexts[sequences, length]
        memory = api.llama_get_memory(context)
        if not all(api.llama_memory_seq_rm(memory, sequence, keep, -1) for sequence in range(sequences)):
            api.llama_memory_clear(memory, True)  # a recurrent state cannot be wound back
        return context

    def _run(self, context: Any, prompts: list[list[int]], start: int, every_logit: bool = False) -> None:
        batch, row = self._batch, 0
        for sequence, prompt in enumerate(prompts):
            for offset, token in enumerate(prompt):
                batch.token[row], batch.pos[row], batch.n_seq_id[row] = token, start + offset, 1
                batch.seq_id[row][0], batch.logits[row] = sequence, every_logit or offset == len(prompt) - 1
                row += 1
        batch.n_tokens = row
        if self._api.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
        self._api.llama_synchronize(context)


class _Generating:
    """An engine whose decode speed is what more tokens add to the time of the first."""

    def prefill(self, tokens: int) -> float:
        return tokens / self._seconds(1, tokens, 1)

    def decode(self, sequences: int, depth: int, tokens: int) -> float:
        return (
            sequences
            * tokens
            / (self._seconds(sequences, depth, tokens + 1) - self._seconds(sequences, depth, 1))
        )

    def _seconds(self, sequences: int, depth: int, tokens: int) -> float:
        start = time.perf_counter()
        self._generate(np.array(_prompts(sequences, depth)), tokens)
        return time.perf_counter() - start

    def _generate(self, prompts: Any, tokens: int) -> None:
        raise NotImplementedError


class OpenVino(_Generating):
    def __init__(self, model: str, threads: int) -> None:
        self._genai, self._tensor = import_module("openvino_genai"), import_module("openvino").Tensor
        self._pipeline = self._genai.LLMPipeline(model, "CPU", INFERENCE_NUM_THREADS=threads)

    def _generate(self, prompts: Any, tokens: int) -> None:
        inputs = self._genai.TokenizedInputs(self._tensor(prompts), self._tensor(np.ones_like(prompts)))
        self._pipeline.generate(inputs, max_new_tokens=tokens, ignore_eos=True, do_sample=False)


class Transformers(_Generating):
    def __init__(self, model: str, threads: int) -> None:
        self._torch = import_module("torch")
        self._torch.set_num_threads(threads)
        self._model = import_module("transformers").AutoModelForCausalLM.from_pretrained(
            model, dtype="bfloat16"
        )
        self._model.generation_config.eos_token_id = None

    def _generate(self, prompts: Any, tokens: int) -> None:
        ids, mask = self._torch.tensor(prompts), self._torch.tensor(np.ones_like(prompts))
        self._model.generate(ids, attention_mask=mask, max_new_tokens=tokens, do_sample=False)


class _Embedder:
    """Its speed includes tokenising. With a `batch` of 1, each text is a call of its own."""

    def embed(self, texts: list[str], batch: int) -> Any:
        return np.array(self._embed(texts, batch)).tolist()

    def speed(self, texts: list[str], batch: int) -> float:
        start = time.perf_counter()
        for call in [[text] for text in texts] if batch == 1 else [texts]:
            self._embed(call, batch)
        return len(texts) / (time.perf_counter() - start)

    def _embed(self, texts: list[str], batch: int) -> Any:
        raise NotImplementedError


class LivepathEmbedder(_Embedder):
    def __init__(self, model: str, threads: int) -> None:
        self._llm = import_module("livepath").LLM(model, threads=threads, device="cpu")

    def _embed(self, texts: list[str], batch: int) -> Any:
        return [each.outputs.embedding for each in self._llm.embed(texts, use_tqdm=False)]


class SentenceTransformers(_Embedder):
    def __init__(self, model: str, threads: int) -> None:
        import_module("torch").set_num_threads(threads)
        self._model = import_module("sentence_transformers").SentenceTransformer(model, device="cpu")

    def _embed(self, texts: list[str], batch: int) -> Any:
        return self._model.encode(texts, batch_size=batch, show_progress_bar=False)


class OnnxRuntime(_Embedder):
    """In float32, on batches of texts that are sorted by length, as sentence-transformers sorts them."""

    def __init__(self, model: str, threads: int) -> None:
        runtime, download = import_module("onnxruntime"), import_module("huggingface_hub").hf_hub_download
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = runtime.InferenceSession(download(model, "onnx/model.onnx"), options)
        self._tokenizer = import_module("tokenizers").Tokenizer.from_file(download(model, "tokenizer.json"))
        self._tokenizer.enable_padding()
        self._tokenizer.no_truncation()

    def _embed(self, texts: list[str], batch: int) -> Any:
        order, vectors = np.argsort([len(text) for text in texts]), []
        for first in range(0, len(texts), batch):
            encoded = self._tokenizer.encode_batch([texts[index] for index in order[first : first + batch]])
            ids, mask = (
                np.array([getattr(each, name) for each in encoded]) for name in ("ids", "attention_mask")
            )
            states = self._session.run(
                None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            )[0]
            sums = (states * mask[..., None].astype(np.float32)).sum(1)
            vectors.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
        return np.concatenate(vectors)[order.argsort()]


ENGINES = {
    "Livepath": Livepath,
    "llama.cpp": LlamaCpp,
    "OpenVINO": OpenVino,
    "transformers": Transformers,
    "Livepath embedder": LivepathEmbedder,
    "sentence-transformers": SentenceTransformers,
    "ONNX Runtime": OnnxRuntime,
}

if __name__ == "__main__":
    # The engines print as they please, so results go by the original stream and the rest to stderr.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    engine = ENGINES[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(engine, method)(*arguments)), file=results, flush=True)
