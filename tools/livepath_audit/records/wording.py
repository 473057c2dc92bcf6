"""Reads the prose of an Owed row: whether it is closed, who owns it, and which verdict it claims."""

import re
from typing import Literal, TypeAlias

from livepath_audit.analysis.model import Verdict
from livepath_audit.records.issues import references
from livepath_audit.records.library import ROW_ID

State: TypeAlias = Literal["open", "closed", "ambiguous"]

# Stand for struck-out text, the edge of a cell or paragraph, and code, in what `row_state` reads.
STRUCK, EDGE, CODE = "\x01", "\x02", "\x03"

LABEL = re.compile(r"\W*(?:[A-Z]{1,2}-?\d{1,3}[a-z]?\b[.:)]?)?")
MARKERS = ("CLOSED", "DISCHARGED", "DELIVERED", "RETIRED")
_MARKER = re.compile(rf"\b(?:{'|'.join(MARKERS)})\b")
_SOFT_MARKER = re.compile(
    rf"(?i)(?:^|[{STRUCK}{EDGE}.\u2014(]|\bstat(?:us|e):)[^\w{CODE}]{{0,8}}"
    r"(closed|discharged|delivered|retired|done|fixed|resolved)"
    rf"(?=\s*(?:$|[{EDGE}.:,()\u2014]|(?:by|in) (?-i:[{CODE}#A-Z\d])|(?:on )?\d{{4}}-))"
)
_HEDGE_BEFORE = re.compile(
    r"(?i)(?:\b(?:not|never|cannot|no longer|until|unless|when|once|if|before|be|half|part|partly|partially"
    r"|mostly|nearly|almost|only|nothing|none|than|fail|fails|failed)|n['\u2019]t)\b|#\d+\)?\s+(?:is|was|are|were)\s*$"
)
_HEDGE_AFTER = re.compile(
    r"(?i)\s*\?|\W*(?:in part|part(?:ly|ially)|half|only|when|once|if|for(?! good))\b"
    r"|[^.:\u2014]*\b(?:but|except|(?<!the )(?<!its )only)\b"
)
_STILL_OPEN = re.compile(
    r"(?i)\b(?:re-?opened|(?:still|remains?|stays?) (?:open|owed)"
    r"|the (?:rest|other half|remainder) (?:is|remains))\b"
)
_FALSE_CLOSURE = re.compile(
    r"(?i)(?:\b(?:not|nothing|cannot|fail(?:s|ed|ing)? to|without)|n['\u2019]t) (?:\w+ ){0,2}discharg"
    r"|\b(?:clos|discharg)(?:e|es|ed|ing) (?:only )?(?:one |the \w+ )?(?:half|part)\b"
    r"|\b(?:half|part) (?:\w+ ){0,3}(?:is|was) (?:now )?(?:closed|discharged|delivered|retired)\b"
    r"|\b(?:half|partly|partially)[ -](?:closed|discharged|delivered|retired)\b|\b(?-i:DISCHARGES?|CLOSES?)\b"
)
_CLAUSE_END = re.compile(rf"[.;:\u2014](?:\s|$)|[{EDGE}{STRUCK}]")


def row_state(own: str, nested: str, ticked: bool) -> State:
    """Whether a row is open, closed or ambiguous.

    `own` is its text, and `nested` that of the lists under it.
    """
    label = LABEL.match(own.replace(STRUCK, "x").replace(CODE, "x"))
    body = own[label.end() if label else 0 :]
    title_struck = body.lstrip(f" .:{EDGE}").startswith(STRUCK)
    markers = [match.span() for match in _MARKER.finditer(body)] + [
        m.span(1) for m in _SOFT_MARKER.finditer(body)
    ]
    firm = [end for start, end in markers if not _is_hedged(body, start, end)]
    if firm:
        return "ambiguous" if _STILL_OPEN.search(body, max(firm)) else "closed"
    if _MARKER.search(body) or _FALSE_CLOSURE.search(body):
        return "ambiguous"
    if title_struck:
        rest = body.lstrip(f" .:{EDGE}").partition(EDGE)[0]
        return "ambiguous" if re.search(r"[^\W\d]", rest) or _STILL_OPEN.search(body) else "closed"
    return "closed" if ticked else "ambiguous" if _MARKER.search(nested) else "open"


def _is_hedged(body: str, start: int, end: int) -> bool:
    """Whether the words around a closing word weaken or deny it, as in "not yet CLOSED"."""
    before = _CLAUSE_END.split(body[max(0, start - 200) : start])[-1]
    after = body[end : end + 200].partition(EDGE)[0]
    # "The socket stays CLOSED" describes something else; a closing word starts a clause or follows "is".
    leads = re.search(r"(?i)(?:^|[,()\[\u2013-]|\b(?:is|was|been|are|were|now|and|so|fully))\W*$", before)
    dated = re.match(r"\W*(?:by\b|in\b|(?:on )?\d{4}-)", after)
    return bool(
        _HEDGE_BEFORE.search(" ".join(before.split()[-5:]))
        or _HEDGE_AFTER.match(after)
        or not (leads or dated)
    )


_STAGE = r"W\d{1,3}[a-z]?"
_WHO = rf"(?P<who>(?-i:{ROW_ID}|{_STAGE})\b|#\d+|@[\w/-]+|`[^`]{{1,80}}`|this (?:row|spec)\b)"
# Without its backticks, a row reads like UTF-8 or AVX-512.
_ROW_OR_STAGE = rf"(?-i:`{ROW_ID}`|{_STAGE}\b|`{_STAGE}`)"
_KIND = r"(?:(?:the|its) )?(?:(?:row|stage|wave|issue) )?"
_OWNER_PHRASES = [
    re.compile(phrase, re.IGNORECASE)
    for phrase in (
        rf"\b(?:owner|owners|owning (?:row|stage|wave|issue)(?: id)?)\b"
        rf"(?: is| are| (?:for|of) [\w ]{{1,30}}(?::| is))?[\s:=]*{_KIND}{_WHO}",
        rf"(?<!not )\b(?:owned by|owed by|owed to|owed under|belongs? to|assigned to) {_KIND}{_WHO}",
        rf"(?<![\w-]){_WHO}\)?(?: {_STAGE})?(?:, which)? (?:owns|owes)\b",
        r"(?<!not )\b(?P<who>owned here)\b",
        r"\bowner\s*:\s*(?P<who>[^\W\d][\w -]{0,40}?)\s*(?:[.,;()\x02]|$)",
        rf"(?:^|[(,;.\u2014\x02]) ?(?:row|stage|wave):? {_WHO}(?= ?(?:[).,;\x02]|$|{_STAGE}\b))",
        r"(?<!not )\b(?:(?:deferred|left|moved|handed|carried) (?:over )?(?:to|for)|(?:planned|scheduled) for"
        rf"|(?:tracked|lands) (?:by|in|under|with)) {_KIND}(?P<who>{_ROW_OR_STAGE})",
        rf"(?:\(|^(?:[A-Z]\d+\W+)?)(?P<who>{_ROW_OR_STAGE})(?: {_STAGE})?(?:\)|:| \u2014)",
    )
]
_UNOWNED = re.compile(
    r"(?i)\b(?:unowned|unassigned|ownerless|no owner|(?:no row|nobody|no one) owns|owned by (?:nobody|no one)"
    r"|needs an owner|owner\W{1,3}(?:none|nobody|tbd|todo|n/a|unknown)\b)"
)
_TRACKED = re.compile(
    r"(?i)(?:^\W*|\(|\b(?:track(?:ed|er|ing)(?: issue| as| by| in| at| under)?|issues?|filed as)\W{1,3})$"
)
_BACKGROUND = re.compile(
    r"(?i)\b(?:see(?: also)?|cf|background|context|related(?: to)?|like|unlike|since|after|from|follows"
    r"|follow-up to|(?:found|seen|noted|introduced|added|landed|fixed|discussed|measured|raised)"
    r" (?:in|by|during|while \w+))"
    r"\W{1,4}(?:(?:in|issues?) )?(?:#\d+\W{1,3}(?:and )?)*$"
)


def is_unowned(words: str) -> bool:
    return bool(_UNOWNED.search(words))


def named_owner(words: str, this_row: str) -> str | None:
    """The owner that a phrase names. Code in `words` keeps its backticks."""
    for phrase in _OWNER_PHRASES:
        for match in phrase.finditer(words):
            who = match["who"].strip("`")
            if who.lower() in ("this row", "this spec", "owned here"):
                return this_row
            # "`Pool` owns the pages" is about code.
            is_code = phrase is _OWNER_PHRASES[2] and not re.fullmatch(rf"{ROW_ID}|{_STAGE}|[#@].+", who)
            if not is_code and not is_unowned(f"owner: {who}"):
                return who
    return None


def trackers(words: str) -> list[str]:
    """The issues that track an entry, as opposed to those it cites for background."""
    cited = [(name, words[max(0, offset - 80) : offset]) for name, offset in references(words)]
    relevant = [(name, before) for name, before in cited if not _BACKGROUND.search(before)]
    tracking = [name for name, before in relevant if _TRACKED.search(LABEL.sub("", before, count=1))]
    # A list such as "(#1, #2)" has its signal before the first only.
    listed = [name for name, before in relevant if tracking and re.search(r"#\d+\W{1,3}(?:and )?$", before)]
    return list(dict.fromkeys(tracking + listed or [name for name, _ in relevant]))


_CLAIMS: dict[Verdict, str] = {
    "test-only": (
        r"\btests?[- ]only\b|\bonly (?:\w+ ){0,2}tests? (?:callers?|calls?|reach|reaches|uses?)\b"
        r"|\bonly (?:\w+ )?(?:by|from|in) (?:\w+ )?tests?\b|\b(?:by|from) tests only\b"
    ),
    "unreached": (
        r"\bunreach(?:ed|able)\b|\b(?:uncalled|unwired|unused)\b|\b(?:is|lands?) dead\b|\bdead code\b"
        r"|\b(?:no|awaits a|needs a|lacks a) (?:production |real )?call(?:ers?| sites?)\b"
        r"|\bawaits wiring\b|\b(?:not|never) (?:yet )?(?:called|reached|wired)\b"
        r"|\bnothing (?:\w+ ){0,2}(?:calls|reaches)\b|\bwire `` (?:in|into|up)\b"
    ),
    "opt-in": r"\bis (?:only |now |still )?opt-in\b|\bopt-in only\b",
    "production": (
        r"\b(?:is|are|now) (?:reached|wired|called|live) (?:in|into|from|by) (?:production|default)\b"
        r"|\bruns in production\b"
    ),
}


# A condition, a wish or a denial, and names that merely hold one of the words.
_NO_CLAIM = re.compile(
    rf"(?i)\b(?:if|when|once|until|unless|whether|should|would|must)\b(?:[^.;{EDGE}]|\.\S)*+"
    r"|\b(?:not|no longer|formerly|was) (?:tests?[- ]only|unreach|unused|dead)|(?<=`)[^`\s]++(?=`)"
)


def claimed_verdict(words: str) -> Verdict | None:
    """The verdict that a sentence gives to the code it is about, as things are now."""
    words = _NO_CLAIM.sub("", words)
    return next((verdict for verdict, pattern in _CLAIMS.items() if re.search(pattern, words, re.I)), None)


def stated_verdict(cell: str) -> Verdict | None:
    """The verdict that a Verdict cell starts with."""
    word = re.sub(r"[ _\u2010-\u2014]", "-", cell.lower())
    written = (verdict for verdict in _CLAIMS if re.match(rf"\W*{verdict}\b", word))
    return next(written, None) or claimed_verdict(cell)
