"""Commit messages follow the project's rules, and named files only grow."""

import re
from collections import Counter
from collections.abc import Iterator

from livepath_audit.check.part import Context, Outcome, finding
from livepath_audit.errors import UsageError
from livepath_audit.project.config import Config
from livepath_audit.project.text import decode
from livepath_audit.project.tree import glob_matcher
from livepath_audit.records.messages import Message, parse_message, without_comments

_AI = re.compile(
    r"(?i)^(?:claude(?: (?:code|opus|sonnet|haiku)\b.*)?|(?:github )?copilot|chatgpt|(?:openai )?codex"
    r"|gpt-.*|gemini.*|cursor(?: agent)?|devin ai|aider.*)\s*(?:<|$)"
    r"|\bAGENT:|noreply@(?:anthropic|openai)\.com"
)
_NEEDS_SINCE = "it needs --since REV"


def check_commits(context: Context) -> Outcome:
    config = context.project.config
    for key, patterns in (("subject-patterns", config.subject_patterns), ("trailers", config.trailers)):
        for pattern in patterns:
            try:
                re.compile(pattern.partition(":")[2] if key == "trailers" else pattern)
            except re.error as error:
                raise UsageError(
                    f"{config.origin(key, pattern)} {pattern!r} is no regular expression: {error}"
                ) from error
    if context.message:
        try:
            text = without_comments(decode(context.message.read_bytes()))
        except OSError as error:
            raise UsageError(f"--message {context.message}: {error.strerror}") from error
        name, problems = context.message.as_posix(), _problems(parse_message(text), config)
        return Outcome(
            1, "message", [finding(rule, name, 1, f"the message {text}", text) for rule, text in problems]
        )
    if not (context.repository and context.since):
        return Outcome(0, "commit", notes=[_NEEDS_SINCE])
    outcome = Outcome(0, "commit")
    for commit in context.repository.log(f"{context.since}..HEAD", "--"):
        if not commit.parents and context.repository.is_shallow:
            outcome.could_not_check.append(f"this shallow clone lacks the commits before {commit.id[:12]}")
        if len(commit.parents) < 2:
            outcome.checked += 1
            for rule, text in _problems(parse_message(commit.message), config):
                message = f'commit {commit.id[:12]} "{commit.subject[:80]}" {text}'
                outcome.findings.append(finding(rule, "", 0, message, f"{commit.id} {text}"))
    return outcome


def _problems(message: Message, config: Config) -> Iterator[tuple[str, str]]:
    # GitHub adds the number of the pull request when it squashes.
    subject = re.sub(r" \(#\d+\)$", "", message.subject)
    if "no-final-period" in config.commit_rules and subject.endswith(".") and not subject.endswith("..."):
        yield "commit-style", "has a subject that ends with a period"
    if config.subject_patterns and not any(re.search(each, subject) for each in config.subject_patterns):
        yield "commit-style", f"has a subject that does not match {' or '.join(config.subject_patterns)}"
    if "body" in config.commit_rules and not message.has_body(config.commit_markers):
        yield "commit-style", "has no body besides trailers"
    for marker in config.commit_markers:
        if marker not in message.paragraphs:
            yield "commit-trailer", f"lacks the paragraph {marker}"
    for trailer in config.trailers:
        key, _, pattern = (part.strip() for part in trailer.partition(":"))
        if not message.values(key):
            yield "commit-trailer", f"lacks the trailer {key}"
        for value in dict.fromkeys(message.values(key)):
            if not re.fullmatch(pattern or ".+", value):
                yield "commit-trailer", f"has {key}: {value}, which does not match {pattern or 'any text'}"
    if "attribution" in config.commit_rules or message.values("AI-Assisted"):
        yield from (("commit-trailer", text) for text in _attribution_problems(message))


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
    names = {name.strip().lower() for each in assistants for name in re.split(r"[:\[\]<]", each)} - {
        "",
        "agent",
    }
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
        # A pattern that matches only at the base is a deleted file, which is the worst finding of all.
        paths.update(
            list(filter(glob_matcher(pattern), earlier)) or context.library.matching("append-only", [pattern])
        )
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
