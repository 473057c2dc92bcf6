"""`livepath chat MODEL`."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from livepath.cli.command import Command
from livepath.cli.imports import import_libraries
from livepath.cli.options import engine_options, settings_from_flags
from livepath.config import EngineSettings
from livepath.errors import GenerationError, ModelError, RequestError
from livepath.server.gc_freeze import gc_frozen

if TYPE_CHECKING:
    from livepath.inputs.messages import Message
    from livepath.outputs.answer import Answer
    from livepath.runtime.engine import Engine
    from livepath.sampling.params import SamplingParams

# A model's text must not be able to steer the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command(cls=Command)
@click.argument("model")
@click.option("--system-prompt", help="The conversation's system message.")
@click.option(
    "--temperature", type=float, help="Sampling temperature. 0 is greedy.  [default: the model's, or 1]"
)
@click.option("--max-tokens", type=int, help="Longest answer, in tokens.  [default: the rest of the context]")
@engine_options
def chat(
    model: str, system_prompt: str | None, temperature: float | None, max_tokens: int | None, **options: Any
) -> None:
    """Talk to MODEL in the terminal.

    /image FILE attaches an image to the next message, /clear starts again, Ctrl-C stops an answer, and Ctrl-D
    or /exit leaves.
    """
    if click.get_current_context().get_parameter_source("expert_log_steps") is ParameterSource.DEFAULT:
        options["expert_log_steps"] = 0  # the lines would land in the middle of an answer
    settings = settings_from_flags(EngineSettings, options)
    with gc_frozen():
        import_libraries("pydantic.main", "jinja2")
        from livepath.runtime.loading import load_engine

        engine = load_engine(model, settings)
    engine.processor.check_generates()
    params = engine.processor.params(
        max_tokens=max_tokens, **({} if temperature is None else {"temperature": temperature})
    )
    opening: list[Message] = [{"role": "system", "content": system_prompt}] if system_prompt else []
    history = opening
    images: list[Message] = []
    refused = False
    interactive = sys.stdin.isatty()
    if interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (importing it gives `input` line editing)
        click.echo(f"Chatting with {model}. /clear starts again; Ctrl-D or /exit leaves.", err=True)

    while (line := _read_line("> " if interactive else "")) not in ("/exit", "/quit"):
        if line == "/clear":
            history, images = opening, []
        elif line:
            try:
                if line.partition(" ")[0] == "/image":
                    images.append(_image_part(engine, settings, line.removeprefix("/image").strip()))
                    continue
                turns, images = [*history, {"role": "user", "content": [*images, line]}], []
                answer = _print_answer(engine, turns, params)
                history = [
                    *turns,
                    {"role": "assistant", "content": answer.content, "reasoning": answer.reasoning or None},
                ]
            except (RequestError, GenerationError, ModelError) as error:
                hint = " /clear forgets the conversation so far." if history != opening else ""
                click.echo(f"Error: {error}{hint}", err=True)
                refused = True
    if refused and not interactive:
        sys.exit(1)


def _read_line(prompt: str) -> str:
    try:
        return input(prompt).removeprefix("\ufeff").strip()
    except (EOFError, KeyboardInterrupt):
        return "/exit"
    except UnicodeDecodeError as error:
        raise RequestError(f"The input is not valid {error.encoding} text.") from error


def _image_part(engine: "Engine", settings: EngineSettings, name: str) -> "Message":
    """The file is read once, so that the conversation outlasts it."""
    from livepath.inputs.images import open_image

    if not engine.info.serves("vision"):
        raise RequestError("This model does not take images.")
    if not name:
        raise RequestError("Name a file, as in /image photo.jpg.")
    # A terminal quotes or escapes the name of a file that is dropped on it.
    spellings = (name, name.strip("'\""), re.sub(r"\\(.)", r"\1", name))
    path = next(filter(os.path.exists, map(os.path.expanduser, spellings)), name)
    try:
        data = Path(path).read_bytes()
        open_image(data, settings.max_image_pixels)
    except OSError as error:
        raise RequestError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise RequestError(f"Cannot read {path}: {error}.") from error
    return {"type": "image", "image": data}


def _print_answer(engine: "Engine", turns: "list[Message]", params: "SamplingParams") -> "Answer":
    from livepath.inputs.chat_template import Conversation
    from livepath.outputs.choice import choices_for
    from livepath.outputs.processor import run_choices

    request = engine.processor.request(engine.processor.chat_prompt(Conversation(turns)), params)
    choices = choices_for(request, engine.processor.tokenizer)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(run_choices(engine, choices)) as deltas:
        for delta in deltas:
            click.echo(_CONTROL_CHARACTERS.sub("", delta.text), nl=False)
    click.echo()
    return choices[0].answer()
