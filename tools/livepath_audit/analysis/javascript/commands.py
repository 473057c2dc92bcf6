"""The files that a command starts, be it in `package.json`, a Dockerfile, a CI job or a tool's settings."""

import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# These run a file as a program. The others load it and use what it exports.
_INTERPRETERS = re.compile(
    r"node(?:js|mon|-dev)?|tsx|ts-node(?:-\w+)?|tsnd|bun|deno|babel-node|vite-node|esno|esr|jiti|electron|zx|forever"
    r"|pm2(?:-runtime)?|supervisor|sucrase-node|tsimp"
)
_BUNDLERS = re.compile(
    r"esbuild|tsup(?:-node)?|tsdown|rollup|webpack|ncc|parcel|browserify|microbundle|pkg|vite|nest"
)
_HOSTS = re.compile(
    r"fastify|micro|wrangler|functions-framework|probot|typeorm(?:-ts-node-\w+)?|knex|piscina"
)
_LOADS_FIRST = ("-r", "--require", "--import", "--loader", "--experimental-loader", "--preload")
_TAKES_A_PATH = (
    "-w",
    "--watch-path",
    "--ignore",
    "-i",
    "-o",
    "--outfile",
    "--out",
    "-d",
    "--out-dir",
    "--file",
    "-P",
)
_ENDS = ("&&", "||", ";", "|")
_RUNS_NO_FILE = ("--eval", "--test", "test", "--check")
_WORD = re.compile(r"&&|\|\||[;|]|[^\s\"'`,=\[\]();|&\\]+")
_MOST_ARGUMENTS = 30


class Started(NamedTuple):
    # As it is written.
    path: str
    is_program: bool


def started_by(text: str, has_code: bool = False) -> Iterator[Started]:
    """Each word that may name a file which a command in the text starts. The caller drops the others.

    With `has_code`, also what inline code loads, as in `node -e`.
    """
    text = re.sub(r"(?m)(?:^|[ \t])#.*", "", text.replace("\\\n", " "))
    for path in re.findall(r"""\b(?:require|import)\(\\?["'`](\./[\w./-]+)""", text) if has_code else ():
        yield Started(path, False)
    # In YAML, the words of a command may stand on lines of their own.
    words = _WORD.findall(
        re.sub(r"\n(?!\s*(?:-\s+[^:\n]*$|args:|CMD\b|[\"']))", " ; ", text, flags=re.MULTILINE)
    )
    for at, word in enumerate(words):
        name, following = posixpath.basename(word), words[at + 1 : at + _MOST_ARGUMENTS]
        is_interpreter = bool(_INTERPRETERS.fullmatch(name))
        if is_interpreter or _BUNDLERS.fullmatch(name) or _HOSTS.fullmatch(name):
            for path in _arguments(following, is_interpreter):
                yield Started(path, not _HOSTS.fullmatch(name))
        elif re.fullmatch(r"\.?/?[\w./-]+\.[cm]?[jt]s", word) and (
            not at or words[at - 1] in ("&&", ";", "CMD", "ENTRYPOINT")
        ):
            yield Started(word, True)


@lru_cache(maxsize=1)
def folders_named(text: str) -> list[str]:
    """Where the commands of a text may run, and what a Dockerfile copies there."""
    named = re.findall(r"""(?:\bcd|working[-_]dir\w*:|\bCOPY|\bWORKDIR) +["']?([\w./-]+)""", text)
    return list(dict.fromkeys(named))[:_MOST_ARGUMENTS]


def _arguments(words: list[str], takes_one: bool) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        if word in _ENDS or (takes_one and word in _RUNS_NO_FILE):
            return
        is_first = before in ("", "watch") or before.isdigit() or before.startswith("--")
        is_path = re.search(r"\.[cm]?[jt]sx?$|/|^\.$", word) or (takes_one and is_first and word.isalnum())
        if before in _LOADS_FIRST:
            yield word
        elif is_path and not word.startswith("-") and before not in _TAKES_A_PATH:
            yield word
            if (
                takes_one
                and before != "--watch"
                and "." in posixpath.basename(word)
                and not before.startswith("--env")
            ):
                return
