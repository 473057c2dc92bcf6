"""argparse and optparse. A parser is an unknown object, so its methods go by their names."""

from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import UNKNOWN
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import calls, classes, containers, handoff, reflection
from livepath_audit.analysis.python.flow.state import PROGRAM, Site, when_marked
from livepath_audit.analysis.python.flow.values import NAMESPACE
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words

_DECLARES = ("add_argument", "add_option", "add_subparsers", "set_defaults")
_PARSES = ("parse_args", "parse_known_args", "parse_intermixed_args", "parse_known_intermixed_args")


class Argparse(Framework):
    library = Library(loaders=words("add_argument add_option set_defaults"))

    def method(self, name: str, site: Site) -> Values:
        if name in _DECLARES:
            site.flow.parser_calls.append((name, site, site.flow.stage))
            return _set_defaults(site) if name == "set_defaults" else None
        return _parse(name, site) if name in _PARSES else None


def _set_defaults(site: Site) -> Values:
    flow = site.flow
    for key, value in site.keywords:
        if key == ir.DOUBLE_STAR:
            flow.escape(value)
        else:
            flow.into(value, classes.loose_field(flow, key))
    when_marked(flow, PROGRAM, "parsed arguments escape", partial(handoff.leave, site, trusted=False))
    return UNKNOWN


def _parse(name: str, site: Site) -> Values:
    flow = site.flow
    target = site.keyword("namespace") or site.keyword("values") or site.arg(1)
    if target is not None:
        flow.each(target, partial(calls.open_fields, flow))
        reflection.fields_of(flow, NAMESPACE)
    if name in flow.index.member_names:  # It may be the project's own method.
        handoff.leave(site, trusted=False)
    return flow.union(
        containers.tuple_of(site.frame, NAMESPACE, UNKNOWN) if "known" in name else NAMESPACE, target
    )
