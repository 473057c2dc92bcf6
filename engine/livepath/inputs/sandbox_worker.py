"""The child process of `Sandbox`: a line of JSON in, a line out. It does not import torch."""

import json
import resource
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_MAX_MEMORY = 2 << 30
_MAX_CHARACTERS = 64 << 20
# Less than the engine's threads have, so that a grammar which compiles here cannot overflow theirs.
_STACK_BYTES = 2 << 20


def template_environment() -> jinja2.Environment:
    """The Jinja environment for chat templates, set up as in transformers."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    return environment


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@lru_cache(1)
def _compiled(source: str) -> jinja2.Template:
    return template_environment().from_string(source)


def _render(source: str, variables: dict[str, Any]) -> str:
    pieces, length = [], 0
    for piece in _compiled(source).generate(variables):
        pieces.append(piece)
        length += len(piece)
        if length > _MAX_CHARACTERS:
            _refuse(f"it wrote more than {_MAX_CHARACTERS:,} characters")
    return "".join(pieces)


def _grammar(parts: dict[str, tuple[str, Any]]) -> str:
    from livepath.structured.compiling import compile_grammar

    return compile_grammar(parts)


JOBS: dict[str, Callable[..., str]] = {"render": _render, "grammar": _grammar}


def _answer_requests() -> None:
    for line in sys.stdin.buffer:
        job, seconds, arguments = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # unhandled, its signal ends the process
        try:
            reply = [True, JOBS[job](**arguments)]
        except MemoryError:
            reply = [False, "it needs too much memory"]
        except RecursionError:
            reply = [False, "it is nested too deeply"]
        except Exception as error:  # a program can fail in any way
            reply = [False, f"{error!s:.1000}"]
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), flush=True)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_answer_requests).start()


if __name__ == "__main__":
    main()
