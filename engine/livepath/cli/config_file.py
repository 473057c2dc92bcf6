"""`--config FILE`: a YAML mapping from flags, without their dashes, to values."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from livepath.cli.saved_text import decoded

if TYPE_CHECKING:
    import yaml

_MOST_BYTES = 1 << 20
_STANDARD_TAG = "tag:yaml.org,2002:"
# Leaving one of these blank must not turn its protection off.
_PROTECTIONS = ("api_key", "allowed_hosts", "distributed_secret")
_LISTS = ("model", "models")


def read_config(path: Path, command: click.Command) -> dict[str, Any]:
    """Defaults for the command's parameters. They are text, so each is checked just as its flag is."""
    import yaml

    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise click.ClickException(f"{path} is over {_MOST_BYTES} bytes, too large for --config")
        if not (text := decoded(data)).strip():  # as when a secret that should have filled it was missing
            raise click.ClickException(f"{path} is empty. Give it some flags, or leave out --config.")
        root = yaml.compose(text, yaml.SafeLoader)
        if root is not None and not isinstance(root, yaml.MappingNode):
            raise click.ClickException(f"{path} must hold lines such as `port: 8000`")
        return _defaults(path, root.value if root else [], command)
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:  # its own message quotes the line, which may hold a key
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r" '.{3,}'", "", error.problem or "")  # a key that starts with * is quoted here too
        raise click.ClickException(f"{path}, line {line}, is not valid YAML: {problem}") from error
    except (yaml.YAMLError, UnicodeError, RecursionError) as error:
        raise click.ClickException(f"{path} is not YAML text") from error


def _defaults(
    path: Path, pairs: "list[tuple[yaml.Node, yaml.Node]]", command: click.Command
) -> dict[str, Any]:
    parameters = {
        flag.lstrip("-"): each for each in command.params for flag in (*each.opts, *each.secondary_opts)
    }
    defaults: dict[str, Any] = {}
    seen: set[str] = set()
    for key, node in pairs:
        name = _flag(key)
        where = f"{path}, line {key.start_mark.line + 1}: {name:.60}"
        parameter = parameters.get(name)
        is_list = name == "models" or (name == "model" and node.tag.endswith(":seq"))
        if is_list and "more_models" in parameters:
            if "model" in seen:
                raise click.ClickException(f"{where}: give either model or models, once")
            seen.add("model")
            defaults["models"] = _entries(path, where, node, command)
            continue
        if parameter is None or parameter.name is None or name == "config":
            raise click.ClickException(f"{where} is not a flag of this command")
        if parameter.name in seen:
            raise click.ClickException(f"{where} is given twice")
        seen.add(parameter.name)
        if problem := _misreading(node, parameter.name):
            raise click.ClickException(f"{where} {problem}")
        if node.tag.endswith(":null"):
            continue
        try:
            value: Any = _text_of(node)
            if parameter.multiple:
                value = [_text_of(each) for each in node.value] if isinstance(node.value, list) else [value]
            elif f"--{name}" in parameter.secondary_opts:
                value = not click.BOOL.convert(value, None, None)
        except (click.BadParameter, TypeError, ValueError, AttributeError) as error:
            raise click.ClickException(f"{where} has a value of the wrong kind") from error
        defaults[parameter.name] = value
    return defaults


def _entries(path: Path, where: str, listing: "yaml.Node", command: click.Command) -> list[dict[str, Any]]:
    """Reads the list of models. Each is a name, or a mapping with `model` and its own flags."""
    if not listing.tag.endswith(":seq") or not listing.value:
        raise click.ClickException(f"{where} must be a list, with a line such as `- model: NAME` for each")
    entries = []
    for node in listing.value:
        where = f"{path}, line {node.start_mark.line + 1}"
        if node.tag.endswith(":map"):
            if any(_flag(key) in _LISTS and value.tag.endswith(":seq") for key, value in node.value):
                raise click.ClickException(f"{where}: an entry of models is for one model")
            entry = _defaults(path, node.value, command)
        elif problem := _misreading(node, "model"):
            raise click.ClickException(f"{where}: the model {problem}")
        else:
            entry = {"model": node.value} if isinstance(node.value, str) and node.tag[-5:] != ":null" else {}
        if not entry.get("model"):
            raise click.ClickException(f"{where}: an entry of models needs a model, as in `- model: NAME`")
        entries.append(entry | {"where": where})
    return entries


def _flag(key: "yaml.Node") -> str:
    return str(key.value).lower().replace("_", "-").lstrip("-")


def _misreading(node: "yaml.Node", setting: str) -> str | None:
    """Describes the problem if YAML reads a value other than as its author probably meant it."""
    is_protection = setting in _PROTECTIONS
    entries = node.value if node.tag == f"{_STANDARD_TAG}seq" and isinstance(node.value, list) else [node]
    if setting == "api_key" and not entries:
        return "is an empty list. To serve without a key, remove the line."
    for entry in entries:
        kind, is_scalar = entry.tag.removeprefix(_STANDARD_TAG), isinstance(entry.value, str)
        if is_protection and kind == "null":
            return "is blank. YAML reads # as the start of a comment, so put such a value in quotes."
        if is_protection and kind == "bool":
            return "is read by YAML as true or false. Put it in quotes, or remove the line."
        if is_protection and not is_scalar:
            return "has a value of the wrong kind"
        if kind == entry.tag:
            return "starts with !, which YAML reads as a tag. Tags are not supported; put text in quotes."
        if is_scalar and re.fullmatch(r"\$\{[^}]*\}", entry.value):
            return "names a variable, and variables are not expanded in this file. Give its value instead."
    return None


def _text_of(node: "yaml.Node") -> str:
    """A scalar as it was typed, so that a key of 0123 stays what it is, and anything else as JSON."""
    import yaml

    if isinstance(node.value, str):
        return node.value
    pieces, size = [], 0
    for piece in json.JSONEncoder().iterencode(yaml.SafeLoader("").construct_document(node)):
        pieces.append(piece)
        if (size := size + len(piece)) > _MOST_BYTES:  # a few aliases can stand for gigabytes
            raise ValueError("too large")
    return "".join(pieces)
