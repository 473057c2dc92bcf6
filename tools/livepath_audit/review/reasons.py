"""Tells text that gives a reason from text that only says what was done."""

import re

from livepath_audit.review.values import words

_EMPTY_WORDS = re.compile(
    r"an?|the|this|that|it|its|is|are|was|be|to|for|of|on|in|at|and|or|so|too|now|we|i|bit|little|more|less|much|up"
    r"|not?|yet|just|very|some(?:times)?|from|with|here|again|until|while|because|reason|was|since|needed|todo|fixme"
    r"|xxx|tbd|wip|hack|later|temp\w*|flak\w+|slow|broken|fail\w*|pass\w*|green|ci|fix\w*|work\w*|tests?|checks?"
    r"|(?:skip|ignor|disabl|remov|delet|drop|loos|relax|wid|bump|lower|rais|increas|reduc|chang|updat|adjust)\w*"
    r"|assert\w*|[ar]?tol|tolerances?|thresholds?|floor|limit|make|get|strict|tight|noqa|type|pragma|nolint|fmt"
)
_CODE = re.compile(r"^(?:assert\b|def |fn |let |#?\[|@)|[;{}]$|^[\w.:!]+\(.*[(),]$|^[\w.]+ = ")
_TRACKER = re.compile(r"#\d+|https?://|\b[A-Z]+-\d+|\bissue \d+")
_DESCRIPTION = re.compile(r"(?i)\W*(?:check|compare|verify|ensure|assert|make sure)s? (?:that|the|a|an)\b")
_CAUSE = re.compile(r"(?i)\b(?:because|since|as|so|due|after)\b|[:;,(\d]")


def only_describes(comment: str) -> bool:
    """Whether a comment only says what is checked, as "compare the output with the reference" does."""
    return bool(_DESCRIPTION.match(comment)) and not _CAUSE.search(comment)


def gives_reason(text: str, besides: str = "", needs: int = 2) -> bool:
    """Whether text links to a tracker, or has `needs` meaningful words that are not in `besides`.

    Commented-out code gives no reason.
    """
    if _CODE.search(text.strip()):
        return False
    known = set(words(besides))
    telling = {word for word in words(text) if len(word) > 1 and not _EMPTY_WORDS.fullmatch(word)} - known
    return len(telling) >= needs or bool(_TRACKER.search(text))
