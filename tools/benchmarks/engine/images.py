"""`python -m benchmarks.engine.images PICTURE...`: the first token after an image, beside the peers."""

import base64
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import httpx
import openai
import torch
import transformers
from PIL import Image

from benchmarks.engine.bench import Bench
from benchmarks.engine.serving import running_server
from livepath.machine import usable_cores

_QUESTION = "What is in this picture?"
_ANSWER_TOKENS = 32


class _Answer(NamedTuple):
    seconds: float  # to its first token
    prompt_tokens: int
    text: str


def _over_http(port: int, picture: Path) -> _Answer:
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)
    url = f"data:image/png;base64,{base64.b64encode(picture.read_bytes()).decode()}"
    began, arrivals, pieces, prompt_tokens = time.perf_counter(), [], [], 0
    for chunk in client.chat.completions.create(
        model="model",
        messages=[
            {
                "role": "user",
                "content": [
                    {"type": "image_url", "image_url": {"url": url}},
                    {"type": "text", "text": _QUESTION},
                ],
            }
        ],
        temperature=0,
        max_tokens=_ANSWER_TOKENS,
        stream=True,
        stream_options={"include_usage": True},
    ):
        prompt_tokens = chunk.usage.prompt_tokens if chunk.usage else prompt_tokens
        if chunk.choices and chunk.choices[0].delta.content:
            arrivals.append(time.perf_counter())
            pieces.append(chunk.choices[0].delta.content)
    return _Answer(arrivals[0] - began, prompt_tokens, "".join(pieces))


def _in_transformers(model: Any, processor: Any, picture: Path) -> _Answer:
    began, arrivals = time.perf_counter(), []

    def note_time(token_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        arrivals.append(time.perf_counter())
        return scores

    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _QUESTION}]}]
    text = processor.apply_chat_template(messages, add_generation_prompt=True)
    inputs = processor(text=text, images=[Image.open(picture)], return_tensors="pt")
    output = model.generate(
        **inputs, do_sample=False, max_new_tokens=_ANSWER_TOKENS, logits_processor=[note_time]
    )
    length = inputs["input_ids"].shape[1]
    return _Answer(
        arrivals[0] - began, length, processor.decode(output[0, length:], skip_special_tokens=True)
    )


@contextmanager
def _running_llama_server(program: str, model: str, mmproj: str, threads: int) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [program, "-m", model, "--mmproj", mmproj, "-t", str(threads), "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.HTTPError):
                    httpx.get(f"http://127.0.0.1:{port}/health").raise_for_status()
                    break
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


@click.command(context_settings={"show_default": True})
@click.argument("pictures", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--model", "name", default="HuggingFaceTB/SmolVLM-256M-Instruct")
@click.option("--llama-server", nargs=3, metavar="PROGRAM GGUF MMPROJ", help="Time llama.cpp too.")
@click.option("--dtype", default="float32", help="For transformers. bfloat16 is faster on some processors.")
@click.option("--threads", default=usable_cores())
def main(
    pictures: list[Path], name: str, llama_server: tuple[str, str, str] | None, dtype: str, threads: int
) -> None:
    """Print a Markdown table of seconds to the first token. Each picture is new to every engine."""
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)
    processor = transformers.AutoProcessor.from_pretrained(name)
    with ExitStack() as stack:
        port, _ = stack.enter_context(
            running_server(Bench(Path(), threads), name, "--served-model-name=model")
        )
        engines: dict[str, Callable[[Path], _Answer]] = {
            "Livepath": partial(_over_http, port),
            "transformers": partial(_in_transformers, model, processor),
        }
        if llama_server:
            engines["llama.cpp"] = partial(
                _over_http, stack.enter_context(_running_llama_server(*llama_server, threads))
            )
        # A thin strip has the fewest tiles. It loads Livepath's tower, and warms every engine up.
        strip = Path(stack.enter_context(TemporaryDirectory()), "strip.png")
        Image.new("RGB", (400, 20), "teal").save(strip)
        for answer in engines.values():
            answer(strip)
        click.echo(f"| Picture | {' | '.join(engines)} |\n|---{'|---' * len(engines)}|")
        for picture in pictures:
            ours, *others = (answer(picture) for answer in engines.values())
            cells = [
                f"{each.seconds:.1f} ({each.seconds / ours.seconds:.2f}x), {each.prompt_tokens} tokens, "
                + ("the same answer" if each.text.strip() == ours.text.strip() else repr(each.text))
                for each in others
            ]
            own = f"{ours.seconds:.1f}, {ours.prompt_tokens} tokens, {ours.text!r}"
            click.echo(f"| {picture.name} | {' | '.join([own, *cells])} |")


if __name__ == "__main__":
    main()
