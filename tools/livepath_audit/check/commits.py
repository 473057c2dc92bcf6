"""Checks that commit messages follow the project's rules, and that append-only files only grow."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from livepath_audit.check.part import Context, Outcome, finding
from livepath_audit.errors import UsageError
from livepath_audit.project.config import Config
from livepath_audit.project.text import decode, read_named
from livepath_audit.records.messages import Message, parse_message, without_comments

_AI = re.compile(
    r"(?i)^(?:claude(?: (?:code|opus|sonnet|haiku)\b.*)?|(?:github )?copilot|chatgpt|(?:openai )?codex"
    r"|gpt-\d.*|gemini(?:[ -](?:cli|code|\d).*)?|cursor(?: agent)?|devin ai|aider(?: \(.*)?)\s*(?:<|$)"
    r"|\bAGENT:|noreply@(?:anthropic|openai)\.com"
)
_NEEDS_SINCE = "it needs --since REV"


class _Problem(NamedTuple):
    rule: str
    # The end of a sentence that starts with the commit.
    text: str
    # The key and value of the setting that asks for it.
    setting: tuple[str, str]


def check_commits(context: Context) -> Outcome:
    config = context.project.config
    _require_regular_expressions(config)
    if context.message:
        return _check_draft(context, context.message)
    if not (context.repository and context.since):
        return Outcome(0, "commit", notes=[_NEEDS_SINCE])
    outcome = Outcome(0, "commit")
    if not (config.commit_rules or config.commit_markers or config.subject_patterns or config.trailers):
        outcome.notes.append("no rule is set, so only AI-Assisted trailers were checked; see commit-rules")
    for commit in context.repository.log(context.since, "HEAD"):
        if not commit.parents and context.repository.is_shallow:
            outcome.could_not_check.append(f"this shallow clone lacks the commits before {commit.id[:12]}")
        if len(commit.parents) < 2:
            outcome.checked += 1
            for rule, text, setting in _problems(parse_message(commit.message), config):
                message = f'commit {commit.id[:12]} "{commit.subject[:80]}" {text}'
                # A commit has no file, so the finding points at the setting that it breaks.
                place = re.match(r"(.+):(\d+): ", config.origin(*setting))
                path, line = (place[1], int(place[2])) if place else ("", 0)
                outcome.findings.append(finding(rule, path, line, message, f"{commit.id} {text}"))
    return outcome


def _require_regular_expressions(config: Config) -> None:
    for key, patterns in (("subject-patterns", config.subject_patterns), ("trailers", config.trailers)):
        for pattern in patterns:
            try:
                re.compile(pattern.partition(":")[2].strip() if key == "trailers" else pattern)
            except (re.error, OverflowError, RecursionError) as error:
                where = config.origin(key, pattern)
                raise UsageError(f"{where} {pattern!r} is no regular expression: {error}") from error


def _check_draft(context: Context, file: Path) -> Outcome:
    """Checks a message that is not committed yet, such as a pull request's description."""
    message = parse_message(without_comments(read_named(file, f"--message {file}")))
    if context.repository and context.repository.commit_id("MERGE_HEAD"):
        return Outcome(1, "message", notes=["a merge is under way, and no rule applies to a merge commit"])
    problems = _problems(message, context.project.config)
    findings = [finding(rule, file.as_posix(), 1, f"the message {text}", text) for rule, text, _ in problems]
    return Outcome(1, "message", findings)


def _problems(message: Message, config: Config) -> Iterator[_Problem]:
    # GitHub adds the number of the pull request when it squashes.
    subject, patterns = re.sub(r" \(#\d+\)$", "", message.subject), config.subject_patterns
    if "no-final-period" in config.commit_rules and subject.endswith(".") and not subject.endswith("..."):
        text = "has a subject that ends with a period"
        yield _Problem("commit-style", text, ("commit-rules", "no-final-period"))
    if patterns and not any(re.search(each, subject) for each in patterns):
        text = f"has a subject that does not match {' or '.join(patterns)}"
        yield _Problem("commit-style", text, ("subject-patterns", patterns[0]))
    if "body" in config.commit_rules and not message.has_body(config.commit_markers):
        yield _Problem("commit-style", "has no body besides trailers", ("commit-rules", "body"))
    for marker in config.commit_markers:
        if marker not in message.paragraphs:
            yield _Problem("commit-trailer", f"lacks the paragraph {marker}", ("commit-markers", marker))
    for trailer in config.trailers:
        for text in _trailer_problems(message, trailer):
            yield _Problem("commit-trailer", text, ("trailers", trailer))
    if "attribution" in config.commit_rules or message.values("AI-Assisted"):
        for text in _attribution_problems(message):
            yield _Problem("commit-trailer", text, ("commit-rules", "attribution"))


def _trailer_problems(message: Message, trailer: str) -> Iterator[str]:
    key, _, pattern = (part.strip() for part in trailer.partition(":"))
    if not message.values(key):
        yield f"lacks the trailer {key}"
    for value in dict.fromkeys(message.values(key)):
        if not re.fullmatch(pattern or ".+", value):
            yield f"has {key}: {value}, which does not match {pattern or 'any text'}"


def _attribution_problems(message: Message) -> Iterator[str]:
    """A squash holds the trailers of several commits, so one assisted commit makes it assisted."""
    declared = {value.lower() for value in message.values("AI-Assisted")}
    assistants = [value for value in message.values("Assisted-by") if value]
    if not declared or declared - {"true", "false"}:
        yield "needs the trailer AI-Assisted, with true or false"
    elif "true" in declared and not assistants:
        yield "says AI-Assisted: true, and lacks the trailer Assisted-by"
    elif "true" not in declared and assistants:
        yield "says AI-Assisted: false, and has the trailer Assisted-by"
    # `AGENT:heron-2 [Quill CLI]` makes heron-2 and Quill CLI identities of an AI.
    names = {name.strip().lower() for each in assistants for name in re.split(r"[:\[\]<]", each)}
    names -= {"", "agent"}
    for key in ("Signed-off-by", "Co-authored-by"):
        for who in dict.fromkeys(message.values(key)):
            exempt = key == "Co-authored-by" and "@users.noreply.github.com" in who.lower()
            if not exempt and (_AI.search(who) or who.partition("<")[0].strip().lower() in names):
                yield f"has {key}: {who}, which an AI may not give"


def check_append_only(context: Context) -> Outcome:
    patterns, repository, base = context.project.config.append_only, context.repository, context.since
    if not (patterns and repository and base):
        context.library.matching("append-only", patterns)
        return Outcome(0, "file", notes=[_NEEDS_SINCE] if patterns else [])
    earlier, paths = list(repository.files(base)), set[str]()
    for pattern in patterns:
        # A pattern that matches only at the base means that the file was deleted, which is a finding.
        at_base = context.project.config.matching("append-only", pattern, earlier, must_match=False)
        paths.update(at_base or context.library.matching("append-only", [pattern]))
    outcome, present = Outcome(len(paths), "file"), set(context.project.files)
    for path in sorted(paths):
        now = Counter(map(str.rstrip, context.library.read(path).split("\n") if path in present else []))
        removed = []
        for number, line in enumerate(decode(repository.read(base, path) or b"").split("\n"), 1):
            now[line.rstrip()] -= 1
            if line.strip() and now[line.rstrip()] < 0:
                removed.append((number, line.strip()))
        if removed:
            (number, line), more = removed[0], f", and {len(removed) - 1} more" if removed[1:] else ""
            what = (
                f"its line {number} was removed or changed{more}: {line[:80]}"
                if path in present
                else "it was removed"
            )
            outcome.findings.append(
                finding("append-only", path, number, f"this file may only grow, but {what}", path)
            )
    return outcome
