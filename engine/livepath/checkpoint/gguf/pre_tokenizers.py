"""The regular expressions that split text before byte-level BPE. GGUF stores only a name for each set."""

from dataclasses import dataclass
from typing import Any

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
# Letters that have a case, but for some scripts that DeepSeek's list lacks.
_CASED = (
    r"[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c8f}\x{2d00}-\x{2d2f}"
    r"\x{a790}-\x{ab6f}\x{10570}-\x{105bf}\x{10d50}-\x{10d8f}\x{16e40}-\x{1dfff}]]"
)
_SIGNS = "[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(digits: str, letters: str = r"\p{L}") -> str:
    return rf"{_CONTRACTIONS}|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


@dataclass(frozen=True)
class PreTokenizer:
    names: tuple[str, ...]  # the first is the one that we write
    patterns: tuple[str, ...]
    prefers_whole_words: bool = False  # a piece that is in the vocabulary skips the merges
    adds_bos: bool = False  # unless the file says

    def definition(self) -> dict[str, Any]:
        steps = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            for pattern in self.patterns
        ]
        return {"type": "Sequence", "pretokenizers": [*steps, BYTE_LEVEL]}


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
PRE_TOKENIZERS = (
    PreTokenizer(
        (
            "gpt-2",
            "phi-2",
            "olmo",
            "mpt",
            "jais",
            "trillion",
            "granite-docling",
            "mellum",
            "modern-bert",
            "roberta-bpe",
        ),
        (_GPT2,),
    ),
    PreTokenizer(
        ("smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b"), (r"\p{N}", _GPT2)
    ),
    PreTokenizer(
        ("llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2"), (_words(r"\p{N}{1,3}"),), True, True
    ),
    PreTokenizer(("glm4", "glm5"), (_words(r"\p{N}{1,3}"),), True),
    PreTokenizer(("dbrx", "smaug-bpe", "chatglm-bpe"), (_words(r"\p{N}{1,3}"),)),
    PreTokenizer(("qwen2", "deepseek-r1-qwen", "stablelm2"), (_words(r"\p{N}"),)),
    PreTokenizer(("qwen35",), (_words(r"\p{N}", r"\p{L}\p{M}"),)),
    PreTokenizer(
        ("tekken", "pixtral"),
        (
            rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}"
            rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
        ),
        True,
        True,
    ),
    PreTokenizer(
        ("gpt-4o", "llama4"),
        (
            rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?|\p{{N}}{{1,3}}"
            rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
        ),
        True,
    ),
    PreTokenizer(("deepseek-coder",), (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _CJK, r"\p{N}")),
    PreTokenizer(("deepseek-llm",), (r"[\r\n]", rf"\s?{_CASED}+", rf"\s?{_SIGNS}+", r"\s+$", _CJK, r"\p{N}")),
    PreTokenizer(("default",), (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
)
