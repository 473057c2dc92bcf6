"""The options and environment variables that production accepts and never reads.

Reads are matched by name, so a namesake hides an unused setting. Nothing is reported of an object that
outside code is given, or that is read under a computed name.
"""

import re
from collections import Counter
from collections.abc import Iterator

from livepath_audit.analysis.facts import UnreadSetting, owner
from livepath_audit.analysis.javascript.flow.settings import option_key
from livepath_audit.analysis.javascript.program import Program
from livepath_audit.analysis.javascript.walk.state import Module
from livepath_audit.syntax.javascript.grammar import COMPONENTS, DECLARATIONS, NAME
from livepath_audit.syntax.javascript.names import scope_of
from livepath_audit.syntax.native.nodes import Syntax, field, parts, text

_PARSERS = re.compile(r"commander|\bcac\b|yargs|meow|parseArgs")
_KEPT_ON_PURPOSE = re.compile(
    r"(?i)hid(?:e|den)|deprecat|ignored|compatib|no effect|unused|no-?op|legacy|obsolete"
)
_VARIABLE = re.compile(r"""\b(?:process|import\.meta)\.env(?:\.|\[["'])(\w+)""")
# Any other call may do something with the value.
_DOES_MORE = re.compile(
    r"[{`]|=>|(?<![\w$])(?!(?:Number|Boolean|String|parse(?:Int|Float)|trim|split|to\w+Case)\()[\w$]+\("
)
_HOLDS_SETTINGS = re.compile(r"(?i)conf|setting|env|option")
_DUMPED = re.compile(r"(?i)stringify\([^)]*(?:conf|setting|env|opt|arg[sv]|flags|values)")


def unread_settings(program: Program) -> Iterator[UnreadSetting]:
    """To be called once production has been followed, and before the tests are."""
    loaded = {path: each for path, each in program.modules.items() if each.is_walked}
    code = "\n".join(each.code for each in loaded.values())
    is_dumped = bool(_DUMPED.search(code))
    if not (program.has_lost_options or is_dumped):
        yield from _options(program, loaded, code)
    readers = [each for each in loaded.values() if each.is_listed and _VARIABLE.search(each.code)]
    words = Counter(NAME.findall(code)) if readers else Counter()
    for module in (each for each in readers if not program.is_in_library(each.path)):
        yield from _constants(module, words)
    quoted = {word for each in re.findall(r"""["'`]([\w.:]+)["'`]""", code) for word in NAME.findall(each)}
    for obj, name, value, at in program.from_environment if not is_dumped else ():
        path, variable = owner(at.place).path, _only_reads(value)
        is_read = name in program.names_read or name in quoted or obj.gates or obj.field_watchers
        is_only_use = variable and words[variable] == NAME.findall(f"{name} {text(value)}").count(variable)
        if is_only_use and not is_read and _HOLDS_SETTINGS.search(f"{path} {scope_of(value)}"):
            yield UnreadSetting("environment variable", variable, at.place, at.line)


def _options(program: Program, loaded: dict[str, Module], code: str) -> Iterator[UnreadSetting]:
    options = program.settings.options
    read = set(map(option_key, program.names_read)) | {"help", "version"}
    spelt = re.findall(r"""["'`](?:option:|--?)?([\w-]+)["'`]""", code) if options else []
    # A declaration may spell its own name, so only further strings count as reads.
    quoted = Counter(map(option_key, spelt)) - Counter(option_key(each.name) for each in options)
    for option in options:
        path, said = owner(option.at.place).path, " ".join(map(text, option.syntax))
        if path not in loaded or not _PARSERS.search(loaded[path].code) or program.is_in_library(path):
            continue
        keys = {option_key(each.partition(".")[0]) for each in option.read_as}
        if not (keys & read or option_key(option.name) in quoted or _KEPT_ON_PURPOSE.search(said)):
            flag = "-" * min(2, len(option.name)) + option.name
            yield UnreadSetting("flag", flag, option.at.place, option.syntax[0].start_point[0] + 1)


def _constants(module: Module, words: Counter[str]) -> Iterator[UnreadSetting]:
    """Each `const NAME = process.env.VARIABLE` of which nothing else spells either name."""
    is_offered = module.path.endswith(COMPONENTS) or module.namespace.gates or module.namespace.field_watchers
    statements = (each if is_offered else field(each, "declaration") or each for each in parts(module.root))
    for each in (e for statement in statements if statement.type in DECLARATIONS for e in parts(statement)):
        name, own = text(field(each, "name")), Counter(NAME.findall(text(each)))
        variable = _only_reads(field(each, "value"))
        if variable and name in own and all(words[word] == own[word] for word in (name, variable)):
            yield UnreadSetting("environment variable", variable, module.node, each.start_point[0] + 1)


def _only_reads(value: Syntax | None) -> str:
    """The variable that an expression reads and at most converts. Empty for any other expression."""
    found = _VARIABLE.search(code := text(value))
    return found[1] if found and not _DOES_MORE.search(code) else ""
