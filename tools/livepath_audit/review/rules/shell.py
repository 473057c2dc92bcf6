"""`lost-exit-status`: a shell step that passes although a command in it failed."""

import re
from collections.abc import Iterator

from livepath_audit.records.registration.shell import NEVER_FAILS, RUNNERS, Words, parse_script, program
from livepath_audit.review.change import Change
from livepath_audit.review.model import Hit, RuleResult, Span
from livepath_audit.review.novelty import cancel
from livepath_audit.review.scripts import Script, scripts_in
from livepath_audit.syntax.native.nodes import one_line

# Commands whose failure is an answer, or of no interest.
_INCIDENTAL = NEVER_FAILS | {
    "grep",
    "egrep",
    "rg",
    "find",
    "which",
    "type",
    "awk",
    "uniq",
    "yes",
    "uname",
    "nproc",
}
_INCIDENTAL |= {
    "rm",
    "rmdir",
    "kill",
    "pkill",
    "dirname",
    "basename",
    "test",
    "[",
    "[[",
    "read",
    "diff",
    "wait",
}
_KEYWORDS = ("then", "do", "else", "{", "!")
_CONDITIONS = ("if", "elif", "while", "until", "case", "for")
_MASKING = re.compile(r"\s*(?:local|export|readonly|declare|typeset)\b[^;]*?=\"?(?:\$?\$\(|`)\s*([^\s)`]+)")
_IN_ECHO = re.compile(r"\s*(?:echo|printf)\b[^;]*?\$\(\s*([^()]+)")
_READS_STATUS = re.compile(r"\$\?|PIPESTATUS")
_ALLOWED_TO_FAIL = re.compile(r"[ \t-]*(?:continue-on-error|allow_failure):[ \t]*true\b")
_Loss = tuple[int, str, str, str]


def check(change: Change) -> RuleResult:
    examined = RuleResult(0, [])
    now: list[tuple[str, _Loss]] = []
    before: list[tuple[str, _Loss]] = []
    for file in (each for each in change.files if change.is_own(each.path)):
        examined.count += sum(len(script.commands) for script in scripts_in(file.path, file.new_text))
        now += [(file.path, loss) for loss in _losses(file.path, file.new_text, examined.could_not_check)]
        before += [(file.path, loss) for loss in _losses(file.path, file.old_text, [])]
    new, _ = cancel(now, before, lambda each: "".join(each[1][1].split()), lambda each: (each[0], each[1][2]))
    is_new = set(new).__contains__
    for path, loss in now:
        line, code, problem, repair = loss
        shown = f"`{one_line(code).replace('`', chr(39))}` {problem}"
        examined.hits.append(
            Hit(path, line, shown, repair, spans=[Span(path, line, line)], is_new=is_new((path, loss)))
        )
    return examined


def _losses(path: str, text: str, unread: list[str]) -> Iterator[_Loss]:
    for script in scripts_in(path, text):
        yield from _in_script(script, path, unread)
    for number, line in enumerate(text.split("\n"), 1) if path.lower().endswith((".yml", ".yaml")) else ():
        if _ALLOWED_TO_FAIL.match(line):
            yield number, line, "lets the step fail unnoticed", "Remove it"


def _in_script(script: Script, path: str, unread: list[str]) -> Iterator[_Loss]:
    shell = _Shell(script.options.split())
    for position, (line, code) in enumerate(script.commands):
        following = "".join(each for _, each in script.commands[position + 1 : position + 2])
        try:
            pipelines = parse_script(code)
        except ValueError:
            unread.append(f"{path}:{line}: a quotation runs past the end of the line")
            continue
        is_last = following.strip() in ("", "}", "fi", "done", "else", ";;")
        found = shell.run(pipelines, is_last) or _substitution(code)
        if code.startswith("-") and _is_runner(program(code[1:].split())):
            found = "has its failure ignored by make", "Remove the `-`"
        if found and not _READS_STATUS.search(code + following):
            yield line, code, *found


def _is_runner(words: Words) -> bool:
    return words[0] in RUNNERS or bool(re.search(r"(?i)python|.test|test.|check|cmake|ninja|gate", words[0]))


def _substitution(code: str) -> tuple[str, str] | None:
    masked, echoed = _MASKING.match(code), _IN_ECHO.match(code)
    if (masked and masked[1] not in _INCIDENTAL) or (echoed and _is_runner(program(echoed[1].split()))):
        return (
            "has the status of the outer command, not of the substituted one",
            "Assign the output on a line of its own",
        )
    return None


class _Shell:
    def __init__(self, options: Words) -> None:
        self._stops = self._has_pipefail = False
        self._set(options)

    def _set(self, words: Words) -> None:
        for previous, word in zip(["", *words], words, strict=False):
            if re.fullmatch(r"[-+][a-z]*e[a-z]*", word) or word == "errexit":
                self._stops = not (previous if word == "errexit" else word).startswith("+")
            elif word == "pipefail":
                self._has_pipefail = not previous.startswith("+")

    def run(self, pipelines: list[tuple[str, list[Words]]], is_last: bool) -> tuple[str, str] | None:
        """The problem and the repair, if one line loses a status."""
        found = None
        for position, (operator, stages) in enumerate(pipelines):
            if not stages[0] or stages[0][0] in _CONDITIONS:
                continue
            commands = [program([word for word in words if word not in _KEYWORDS]) for words in stages]
            following = [program(each[0]) for _, each in pipelines[position + 1 :]]
            if commands[0][0] == "set":
                self._set(commands[0][1:])
            else:
                found = found or self._loss(commands, operator, following, is_last and not following)
        return found

    def _loss(
        self, commands: list[Words], operator: str, following: list[Words], is_last: bool
    ) -> tuple[str, str] | None:
        if not self._has_pipefail and any(words[0] not in _INCIDENTAL for words in commands[:-1]):
            return "has only the status of the pipe's last command", "Run `set -o pipefail` first"
        if commands[-1][0] in _INCIDENTAL:
            return None
        if operator == "||" and following and all(map(_succeeds, following)):
            return f"hides every failure behind `|| {following[0][0]}`", "Let it fail"
        if operator == ";" and _is_runner(commands[-1]) and not (self._stops or is_last):
            return "goes on to other commands whether or not it failed", "Run `set -e` first"
        return None


def _succeeds(words: Words) -> bool:
    return words[0] in ("true", ":", "echo") or words == ["exit", "0"]
