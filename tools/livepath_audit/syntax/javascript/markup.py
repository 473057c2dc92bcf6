"""The names that the template of a component or a page uses."""

import re

from livepath_audit.syntax.javascript.grammar import NAME, script_ranges

_STYLES_AND_COMMENTS = re.compile(r"(?is)<style\b.*?(?:</style>|\Z)|<!--.*?(?:-->|\Z)")
_TAG = re.compile(r"<([A-Za-z][\w.-]*)")
_DIRECTIVE = re.compile(
    r"""(?<=\s)(?:(?:[@:#]|v-|x-|on|hx-on|ref\b|href(?==["']javascript))[^\s=>]{0,80}\s*=\s*("[^"]*"|'[^']*')"""
    r"|(?:use|transition|in|out|animate|bind|class):([\w$]+)|(v-[\w-]+))"
)
_EMBEDDED = re.compile(r"(?s)<%.{0,5000}?%>")


def names_in_markup(code: str) -> list[str]:
    """Those in expressions, directives and tags, but not in plain text."""
    source, pieces, done = code.encode(errors="replace"), [], 0
    for start, end in script_ranges(source):
        pieces.append(source[done:start])
        done = end
    markup = _STYLES_AND_COMMENTS.sub("", b"".join([*pieces, source[done:]]).decode(errors="replace"))
    used = [*_EMBEDDED.findall(markup), *_in_braces(markup), *re.findall(r"v-bind\((.*)\)", code)]
    for value, name, directive in _DIRECTIVE.findall(markup):
        used += [value, name, _camel_case(directive)]
    for tag in _TAG.findall(markup):
        used += [_camel_case(tag), _camel_case(f"-{tag}")]
    if 'lang="pug"' in markup or "<" not in markup:
        used += [markup, _camel_case(markup)]
    names = NAME.findall(" ".join(used))
    # Svelte reads the store `count` as `$count`.
    return [*names, *(each[1:] for each in names if each.startswith("$"))]


def script_sources(code: str) -> list[str]:
    """What the `src` of each script names."""
    return re.findall(r"""<script\b[^>]{0,300}\ssrc=["']([^"']+)""", _STYLES_AND_COMMENTS.sub("", code))


def _camel_case(name: str) -> str:
    return re.sub(r"-(\w)", lambda found: found[1].upper(), name)


def _in_braces(markup: str) -> list[str]:
    found, depth, start = [], 0, 0
    for brace in re.finditer(r"[{}]", markup):
        if brace[0] == "{":
            start, depth = start if depth else brace.end(), depth + 1
        elif depth:
            depth -= 1
            found += [] if depth else [markup[start : brace.start()]]
    return [*found, markup[start:]] if depth else found
