"""The language model's prompt. It was trained on text cleaned in just this way, down to the spaces."""

import re

from livepath.errors import RequestError
from livepath.text import Tokenizer

_MARKERS = (
    "<|im_start|>",
    "<|caption_start|>",
    "<|caption_end|>",
    "<|lyrics_start|>",
    "<|lyrics_end|>",
    "<|im_end|>",
    "<|audio_start|>",
)
_LONGEST_PROMPT = 5000
_BLANK_ID = 151654
_DEEPEST_BOLD = 8


def prompt_pair(tokenizer: Tokenizer, lyrics: str, description: str) -> tuple[list[int], list[int]]:
    """The conditional prompt, and an unconditional one of the same length for classifier-free guidance."""
    escaper = tokenizer.escaper()
    caption, sung = (
        escaper.escape(_caption(_as_typed(description))),
        escaper.escape(_lyrics(_as_typed(lyrics))),
    )
    text = "".join([*_MARKERS[:2], caption, *_MARKERS[2:4], sung, *_MARKERS[4:]])
    token_ids = tokenizer.encode_template(text, escaper)
    if len(token_ids) > _LONGEST_PROMPT:
        raise RequestError(
            f"The lyrics and description make {len(token_ids)} tokens, and the most is {_LONGEST_PROMPT}.",
            "lyrics",
        )
    return token_ids, [token_ids[0], *[_BLANK_ID] * (len(token_ids) - 3), *token_ids[-2:]]


def _as_typed(text: str) -> str:
    return re.sub("\r\n?", "\n", text.lstrip("\ufeff"))


def _caption(text: str) -> str:
    """`<|key C major|>` becomes `key is C major`, and Markdown goes."""
    text = re.sub(r"<\|([^|]*)\|>", lambda tag: " is ".join(tag[1].strip().split(maxsplit=1)), text)
    text = "\n".join(map(_without_markdown, text.splitlines()))
    return re.sub("\n+", "\n", text.replace("• ", "").replace(" " * 4, ""))


def _without_markdown(line: str) -> str:
    line = re.sub(r"\A(\s{0,3}#{1,6}\s+)?(\s*[-+*]\s+)?(\s*\*\s+)?", "", line)  # a heading, and bullets
    for _ in range(_DEEPEST_BOLD):
        line = re.sub(r"\*\*([^*]+)\*\*", r"\1", line)
    line = re.sub(r"(?<!\*)\*([^*]+)\*(?!\*)", r"\1", line).rstrip()
    return "" if re.fullmatch(r"[-*_]{3,}", line.lstrip()) else line


def _lyrics(text: str) -> str:
    """A tag such as `[Verse]` gets its own line, in lower case. Text after opening tags is dropped."""
    lines = ((re.match(r"[ \t]*(\[[^\]]+\][ \t]*)+", line), line) for line in text.split("\n"))
    text = "\n".join(tags[0].strip() if tags else line for tags, line in lines)
    for inline, apart in (("] ", "]\n"), (" [", "\n["), (" ^ ", "\n")):
        text = text.replace(inline, apart)
    return "[start]\n" + re.sub(r"\[[^\]]*(\]?)", lambda tag: tag[0].lower() if tag[1] else tag[0], text)
