"""Rewriting the macros that the project does not define into something that the grammar accepts."""

import re
from collections.abc import Container

from livepath_audit.syntax.cpp.conventions import FLAG_DEFINITION
from livepath_audit.syntax.cpp.macros import split_arguments
from livepath_audit.syntax.cpp.offsets import Rewritten
from livepath_audit.syntax.cpp.source import unquote

# `TEST(a, b) {` becomes a function of this name, followed by the macro's name and arguments in hexadecimal.
BLOCK = "__block_"
# A macro used outside any function becomes the initialiser of a variable of this name.
USE = "__use"

_TOKEN = re.compile(
    r"[{};]|^#.*|\b(?:_*[A-Z][A-Z0-9_]+|DEFINE_[a-z]\w*|__attribute__|__declspec|_Pragma|__pragma|alignas"
    r"|__launch_bounds__|__(?:restrict|extension|inline|forceinline|noinline|cdecl|stdcall)_*)\b",
    re.MULTILINE,
)
_DECORATION = re.compile(r"alignas|_Pragma|__[a-z].*")
_KEPT_ATTRIBUTE = re.compile(r"noreturn|constructor|destructor")
_OPENS_NAMESPACE = re.compile(r"\bnamespace\b[\w\s:]*$|\bextern\s*\"\w*\"\s*$")
_OPENS_CLASS = re.compile(r"\b(?:class|struct|union)\b(?:[^()=]|<[^;{}]*>)*+$")
_AT_START = re.compile(r"(?:\s*(?:public|private|protected)\s*:)*\s*")
_OPENING = re.compile(r"\s*\(")
_NEXT = re.compile(r"\s*(\w+|->|::|\S|$)\s*(\w+|::|\S|$)")
_PREVIOUS = re.compile(r"(\w+|\S)?\s*$")
_QUALIFIERS = frozenset({"const", "volatile", "noexcept", "override", "final"})
_SPECIFIERS = frozenset(
    {"static", "inline", "extern", "virtual", "explicit", "constexpr", "friend", "typedef"}
)
_CPP_ONLY = re.compile(
    r"\b(?:new|delete|class|this|template|operator|namespace|try|catch|throw|private|public)\b"
)
_QT = re.compile(
    r"\b(?:(?<=public )|(?<=private )|(?<=protected ))(?:slots|Q_SLOTS)\b|\b(?:emit|Q_EMIT) (?=\w)"
)
# The grammar knows neither `int Class::*member` nor `object->*member`.
_MEMBER_POINTER = re.compile(r"\b(?:\w++(?:<[^<>;\n]{0,80}>)?::){1,6}\*")
# `Type (name)(void) {`, which keeps a macro of that name from expanding.
_SHIELDED_NAME = re.compile(r"(?<=\w )\((\w+)\)(?=\s*\([^()]{0,400}\)\s*\{)")
# `f(a, b) int a; char *b; {`
_OLD_STYLE = re.compile(
    r"(?<=[\w \t])\(([\w\s,]{1,400}+)\)((?:\s*+\w[\w\s*,\[\]]{2,200}+;){1,40}+\s*+)(?=\{)"
)
_LITERAL_OPERATOR = re.compile(r'\boperator *"0" *')
_THROUGH_MEMBER_POINTER = re.compile(r"->\*|\.\*")
_FORMAT_MACRO = re.compile(r'(?<=")([ \t]*)(?:PRI|SCN)[diouxX]\w+')
_QT_SIGNALS = re.compile(r"\b(?:signals|Q_SIGNALS)\s*:")
_EMPTY_DEFAULT = re.compile(r"=(\s*)\{\s*\}(?=\s*[,)])")


def block_macro(name: str) -> tuple[str, list[str]]:
    macro, *arguments = bytes.fromhex(name.removeprefix(BLOCK)).decode().split(",")
    return macro, arguments


def block_name(name: str) -> list[str]:
    """The parts of a block's name: `TEST(Suite, Case)` has two, and `TEST_CASE("adds", "[tag]")` has one."""
    macro, arguments = block_macro(name)
    words = (unquote(each) or each for each in arguments)
    return [word.replace(".", " ") for word in words if not word.startswith("[")] or [macro]


def repair(text: str, types: Container[str], is_c: bool) -> tuple[Rewritten, list[tuple[int, str]]]:
    """The code with its rows unmoved, and the (row, code) of the arguments that had to be taken out."""
    code = Rewritten(text)
    if "::*" in text:
        code.sub(_MEMBER_POINTER, "*")
    if "operator" in text:
        code.sub(_LITERAL_OPERATOR, 'operator""')
    code.sub(_THROUGH_MEMBER_POINTER, " % ").sub(_FORMAT_MACRO, r"\1").sub(_SHIELDED_NAME, r" \1 ")
    if is_c:
        code.sub(_CPP_ONLY, r"\g<0>_").sub(_OLD_STYLE, _prototyped)
    elif "Q_OBJECT" in text or "emit " in text:
        code.sub(_QT, "").sub(_QT_SIGNALS, "public:")
    return _Repair(code.sub(_EMPTY_DEFAULT, lambda found: "= __empty" + _breaks(found[0])), types).run()


def _prototyped(found: re.Match[str]) -> str:
    names = found[1].replace(",", " ").split()
    declared = re.findall(r"[\s*,](\w+)\s*(?=[,;\[])", found[2].strip())
    if not names or not set(names) <= set(declared):
        return found[0]
    return f"({', '.join(f'auto {name}' for name in names)}){_breaks(found[0])}"


def _breaks(code: str) -> str:
    return " " + "\n" * code.count("\n")


class _Repair:
    """Decides what each unknown macro is, from the code around it: an attribute, a block or a statement."""

    def __init__(self, code: Rewritten, types: Container[str]) -> None:
        self.result, self.code, self.types = code, code.text, types
        self.contexts = ["namespace"]
        # Where the statement being read starts.
        self.start = 0
        self.removed: list[tuple[int, str]] = []
        self.unclosed = False

    def run(self) -> tuple[Rewritten, list[tuple[int, str]]]:
        code, edits, done = self.code, [], 0
        for token in _TOKEN.finditer(code):
            word = token[0]
            if token.start() < done:
                continue
            if word[0] in "{};#":
                if word == "{":
                    self.contexts.append(
                        self._opened_by(code[max(self.start, token.start() - 600) : token.start()])
                    )
                elif word == "}" and len(self.contexts) > 1:
                    self.contexts.pop()
                self.start = token.end()
            elif word not in self.types and (change := self._rewrite(word, *token.span())):
                (new, done), start = change, token.start()
                # Where code is only added around a use, its arguments keep their places.
                before, kept, after = new.partition(code[start:done])
                edits += [(start, start, before), (done, done, after)] if kept else [(start, done, new)]
        row = counted = 0
        removed = []
        for offset, arguments in self.removed:
            row, counted = row + code.count("\n", counted, offset), offset
            removed.append((row, arguments))
        return self.result.replace(edits), removed

    def _opened_by(self, head: str) -> str:
        if _OPENS_NAMESPACE.search(head):
            return "namespace"
        head = re.sub(
            r"\b(?:__attribute__|__declspec|alignas|[A-Z_]{3,})\s*\(+[^()]*(?:\([^()]*)?\)+", "", head
        )
        return "class" if _OPENS_CLASS.search(head) else "code"

    def _rewrite(self, name: str, start: int, end: int) -> tuple[str, int] | None:
        code, context = self.code, self.contexts[-1]
        arguments = None
        if not self.unclosed and (opening := _OPENING.match(code, end)):
            split = split_arguments(code, opening.end() - 1)
            self.unclosed = split is None
            arguments, end = split or (None, end)
        use, leading = code[start:end], bool(_AT_START.fullmatch(code, self.start, start))
        following = _NEXT.match(code, end)
        after, second = following.groups() if following else ("", "")
        if _DECORATION.fullmatch(name):
            self.start = end if leading else self.start
            if "cleanup" in use:
                self.removed.append((start, use))
            kept = _KEPT_ATTRIBUTE.search(use) if leading else None
            return (f" [[{kept[0]}]]" if kept else "") + _breaks(use), end
        if context == "code":
            if not leading or arguments is None:
                return None
            if after == "{":
                return f"while ({use})", end
            if after[:1].isalpha() or after == "}":
                self.start = end
                return use + ";", end
            return None
        if arguments is not None and leading:
            return self._leading_call(name, arguments, start, end, after)
        if self._is_attribute(start, arguments is not None, leading, after, second):
            self.start = end if leading else self.start
            return _breaks(use), end
        return None

    def _leading_call(
        self, name: str, arguments: list[str], start: int, end: int, after: str
    ) -> tuple[str, int]:
        use = self.code[start:end]
        if FLAG_DEFINITION.fullmatch(name) and len(arguments) > 2:
            kind, flag, default = arguments[:3] if name == "ABSL_FLAG" else ("auto", *arguments[:2])
            return f"{kind} FLAGS_{flag.strip()} = {default}".replace("\n", " ") + _breaks(use), end
        if after in (";", "->", ".") and self.contexts[-1] == "namespace":
            return f"static auto {USE} = {use}", end
        self.removed.append((start, ",".join(arguments)))
        if after == "{":
            encoded = ",".join([name, *(each.strip() for each in arguments)]).encode().hex()
            return f"void {BLOCK}{encoded}()" + _breaks(use), end
        self.start = end
        return ("int" if after in "*&" else "") + _breaks(use), end

    def _is_attribute(self, start: int, has_arguments: bool, leading: bool, after: str, second: str) -> bool:
        head = self.code[max(self.start, start - 80) : start]
        previous = _PREVIOUS.search(head)
        before = previous[1] or "" if previous else ""
        if before == ")" or (before in _QUALIFIERS and re.search(r"\)[\s\w]*$", head)):
            return "(" not in after and not after[:1].isdigit()
        is_word = after[:1].isalpha() or after[:1] == "_"
        if has_arguments:
            # `int count GUARDED_BY(lock);`, but not the declaration `int COUNT(void);`.
            return (is_word and after not in _QUALIFIERS) or bool(
                re.search(r"[\w>*&][\s*&]+[a-z]\w*_\s*$", head)
            )
        if before in ("class", "struct", "union"):
            return is_word and after != "final" and second in ("{", ":", "final")
        if not is_word or (after in ("const", "volatile") and second in "*&"):
            return leading and after in ("", "}", "~", "#", "[")
        if leading or before in _SPECIFIERS or before == ">":
            return after != "operator" and (
                second[:1].isalpha() or second[:1] in "_*&<{" or second in ("::", ":")
            )
        # A calling convention, between the result's type and the name.
        return (
            second in ("(", "::") and (before in "*&" or before[-1:].isalnum()) and before not in _QUALIFIERS
        )
