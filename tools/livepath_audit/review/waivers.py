"""Comments and commit messages that excuse a finding."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from livepath_audit.analysis.since import cancel
from livepath_audit.project.config import RULES
from livepath_audit.project.tables import suggestion
from livepath_audit.review.change import Change, File
from livepath_audit.review.model import Hit
from livepath_audit.review.reasons import gives_reason, only_describes
from livepath_audit.review.rules.relaxed.gate_files import SETTINGS
from livepath_audit.syntax.comments import Comment, find_comments
from livepath_audit.syntax.waivers import RELAXED, waivers_in

_ADMITS_RELAXING = re.compile(
    r"(?i)\b(?:remov|delet|drop|skip|disabl|relax|loosen)\w*.{0,60}\b(?:test|assert)"
)
# These rules examine the current code and not the diff, so an old waiver matches for as long as it is needed.
_RULES_ON_CURRENT_CODE = (
    "nan-accepted",
    "duplicate-function",
    "test-cannot-fail",
    "swallowed-error",
    "silent-default",
)
# The review does not run these, so it cannot tell whether their waivers are needed.
_RULES_OF_OTHER_PARTS = re.compile(
    "|".join(RULES) + r"|(?:owed|gate|commit|row)-[a-z-]+|append-only|bad-pin|broken-link|duplicate-row"
    r"|issue-not-owed|malformed-record|stale-anchor|unknown-state|unregistered-test|untested-change"
)


@dataclass(eq=False)
class Remark:
    """An `audit: allow` or `PIN(...)` comment.

    A plain comment is one too, with no rule, because it can give the reason for relaxing a gate.
    """

    path: str
    comment: Comment
    line: int
    # None for a plain comment.
    rule: str | None
    reason: str
    is_new: bool = True
    is_used: bool = False

    def waives(self, rule: str) -> bool:
        """Whether it excuses this rule.

        An old reason for relaxing a gate does not excuse a new relaxation.
        """
        return self.rule == rule and bool(self.reason) and (self.is_new or rule != RELAXED)

    def explains(self, hit: Hit) -> bool:
        """Whether this is a plain comment that gives the reason for a relaxation."""
        if self.rule is not None or only_describes(self.comment.text) or not gives_reason(self.reason):
            return False
        is_about = self.is_beside(hit) or (hit.waivable_anywhere and _mentions(self.reason, hit))
        return is_about and gives_reason(self.reason, besides=" ".join(hit.subjects))

    def is_beside(self, hit: Hit) -> bool:
        comment = self.comment
        last = comment.last + comment.stands_alone
        return any(s.path == self.path and comment.line <= s.last and s.first <= last for s in hit.spans)


def _remarks_in(path: str, comment: Comment) -> list[Remark]:
    waivers = [Remark(path, comment, each.line, each.rule, each.reason) for each in waivers_in(path, comment)]
    return waivers or [Remark(path, comment, comment.line, None, row) for row in comment.rows]


def _waivers_of(file: File, is_old: bool) -> list[Remark]:
    source, text = (file.old, file.old_text) if is_old else (file.new, file.new_text)
    if not (source or SETTINGS.search(file.path) or text.startswith("#!")):
        return []
    return [each for comment in find_comments(text, file.path) for each in _remarks_in(file.path, comment)]


class Waivers:
    def __init__(self, change: Change) -> None:
        self._change = change
        files = [file for file in change.files if change.is_own(file.path)]
        now = [each for file in files for each in _waivers_of(file, is_old=False)]
        before = [each for file in files for each in _waivers_of(file, is_old=True)]
        new = set(cancel(now, before, lambda e: (e.path, e.rule, e.reason), lambda e: (e.rule, e.reason))[0])
        self._by_rule: dict[tuple[str, str | None], list[Remark]] = defaultdict(list)
        for remark in now:
            remark.is_new = remark in new
            if remark.rule is not None or remark.is_new:
                self._by_rule[remark.path, remark.rule].append(remark)
        self._messages: dict[str, list[str]] = {}
        self.written = [each for each in now if each.rule is not None]

    def reason_for(self, rule: str, hit: Hit) -> str:
        """Why the finding is excused. Empty if it is not."""
        paths = dict.fromkeys(span.path for span in hit.spans)
        kinds = (rule, None) if rule == RELAXED else (rule,)
        remarks = [remark for path in paths for kind in kinds for remark in self._by_rule[path, kind]]
        waivers = [each for each in remarks if each.waives(rule)]
        beside = [each for each in waivers if each.is_beside(hit)]
        chosen = beside or (waivers if hit.waivable_anywhere else [])
        for waiver in chosen:
            waiver.is_used = True
        if chosen:
            return chosen[0].reason
        if rule != RELAXED or hit.needs_waiver:
            return ""
        return next(
            (each.comment.text for each in remarks if each.explains(hit)), ""
        ) or self._reason_in_commits(hit)

    def _reason_in_commits(self, hit: Hit) -> str:
        for message in self._messages_about(hit.path):
            waivers = _remarks_in("", Comment(1, 1, message.split("\n"), True))
            if waiver := next((each for each in waivers if each.rule == RELAXED and each.reason), None):
                return waiver.reason
            is_about = _mentions(message, hit) or _ADMITS_RELAXING.search(message)
            if is_about and gives_reason(message, " ".join(hit.subjects), needs=4):
                return message.strip().partition("\n")[0]
        return ""

    def _messages_about(self, path: str) -> list[str]:
        """The messages of the commits in the change that touched a file."""
        if path not in self._messages:
            commits = self._change.repository.log(self._change.base, "HEAD", path)
            self._messages[path] = [each.message for each in commits]
        return self._messages[path]

    def unused(self, rules: list[str]) -> Iterator[Hit]:
        """The waivers that excused nothing.

        Call it after all the rules have run. An old waiver is reported only if its rule examined that
        function again.
        """
        reviewed = {pair.new for pair in self._change.reviewed}
        sources = {file.path: file.new for file in self._change.files}
        for waiver in self.written:
            source = sources[waiver.path]
            below = waiver.comment.last + waiver.comment.stands_alone
            was_reviewed = (
                waiver.rule in _RULES_ON_CURRENT_CODE and source and source.function_at(below) in reviewed
            )
            if waiver.is_used or not (waiver.is_new or was_reviewed):
                continue
            is_foreign = waiver.rule not in rules and _RULES_OF_OTHER_PARTS.fullmatch(waiver.rule or "")
            if is_foreign and waiver.reason:
                continue
            if waiver.rule not in rules and not is_foreign:
                problem, repair = (
                    "this waiver names no rule" + (f" (`{waiver.rule}`)" if waiver.rule else ""),
                    f"Name the finding's rule; {suggestion(waiver.rule or '', [*rules, *RULES])}",
                )
            elif not waiver.reason:
                problem, repair = (
                    f"this waiver of {waiver.rule} gives no reason, so it waives nothing",
                    "Add why",
                )
            else:
                problem, repair = f"this waiver of {waiver.rule} matches no finding", "Remove it"
            yield Hit(waiver.path, waiver.line, problem, repair)


def _mentions(text: str, hit: Hit) -> bool:
    said = {word.rstrip(".").removesuffix("s") for word in re.findall(r"[\w.-]+", text.lower())}
    return any(
        name.lower().removesuffix("s") in said or (" " in name and name in text) for name in hit.subjects
    )
