"""Django and its REST framework: what they load (`apps`), what they call (`bases`), and what queries give."""

from collections.abc import Iterator
from functools import partial

from livepath_audit.analysis.python import ir
from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import classes, handoff, loading
from livepath_audit.analysis.python.flow.patterns import patterns
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import ClassObject, Instance, Query, Returns, TypeOf
from livepath_audit.analysis.python.frameworks import orm
from livepath_audit.analysis.python.frameworks.django import apps, bases
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.index import Index
from livepath_audit.analysis.python.library import Library, words
from livepath_audit.analysis.python.starts import Start
from livepath_audit.project.tree import Project

_REGISTERS = words("register connect filter tag simple_tag simple_block_tag inclusion_tag")
_MANAGERS = words("objects _default_manager _base_manager all_objects")


class Django(Framework):
    library = Library(
        calling_packages=words("django rest_framework channels ninja rules django_filters django_tables2"),
        bases=bases.BASES,
        loaders=words("autodiscover_modules"),
        plugin_methods=words(
            "authenticate get_user has_perm process_view process_exception process_template_response "
            "db_for_read db_for_write allow_relation allow_migrate to_python to_url"
        ),
        attribute_keywords=words("source accessor slug_field"),
        certain_hooks=words("dispatch"),
        # A view that has one of these still needs a URL.
        transparent=words(
            "login_required login_not_required staff_member_required csrf_exempt csrf_protect never_cache "
            "ensure_csrf_cookie require_GET require_POST require_safe gzip_page xframe_options_exempt "
            "xframe_options_sameorigin vary_on_cookie atomic non_atomic_requests stringfilter"
        ),
        decorator_factories=words(
            "permission_required user_passes_test require_http_methods cache_page cache_control condition "
            "etag last_modified vary_on_headers sensitive_variables sensitive_post_parameters api_view "
            "method_decorator permission_classes authentication_classes renderer_classes parser_classes "
            "throttle_classes extend_schema swagger_auto_schema"
        ),
        # Django's own views render the project's templates too.
        renderers=words(
            "render render_to_string get_template as_view get_wsgi_application execute_from_command_line"
        ),
    )

    def starts(self, index: Index, project: Project) -> Iterator[Start]:
        return apps.starts(index, project)

    def function(self, dotted: str) -> Handler | None:
        name = dotted.rpartition(".")[2]
        if not dotted.startswith(("django.", "rest_framework.")):
            return None
        if name in ("ForeignKey", "OneToOneField", "GenericForeignKey"):
            return orm.related
        if name in ("get_object_or_404", "aget_object_or_404"):
            return lambda site: site.flow.union(_leave(site), orm.row(orm.query(site.arg(0), site), site))
        return {"include": _include, "autodiscover_modules": _autodiscover}.get(name)

    def method(self, name: str, site: Site) -> Values:
        # Anywhere but in a library of template tags, `filter` is a query's.
        packages = ("django.template",) if name == "filter" else ("django", "rest_framework", "wagtail")
        return _leave(site) if name in _REGISTERS and site.flow.imports(*packages) else None

    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        if isinstance(value, Instance):
            return _rows_of(value.cls, name, site)
        return (
            orm.query(value, site) if name in _MANAGERS and isinstance(value, ClassObject | TypeOf) else None
        )


_leave = partial(handoff.leave, trusted=True, foreign=True)


def _rows_of(cls: Class, name: str, site: Site) -> Values:
    """A model's reverse relation, or what a generic view finds by its `model` or `queryset`."""
    flow = site.flow
    if cls.is_stored and name.endswith("_set"):
        return flow.union(*map(Query, flow.index.stored_classes(name.removesuffix("_set"))))
    if name not in ("object", "object_list", "get_object", "get_queryset") or cls.definer(name):
        return None
    options = ((cls.definer(option), option) for option in ("model", "queryset"))
    rows = orm.query(flow.union(*(classes.member(flow, owner, key) for owner, key in options if owner)), site)
    found = orm.row(rows, site) if name.endswith("object") else rows
    return flow.map(found, Returns) if name.startswith("get_") else found


def _first_text(site: Site) -> list[str]:
    """What the first argument may be, or its first element, as in `include(("shop.urls", "shop"))`."""
    if not (site.call and site.call.arguments):
        return []
    given = site.frame.code.ops[first := site.call.arguments[0]]
    return patterns(site.frame, given.elements[0] if type(given) is ir.Build and given.elements else first)


def _include(site: Site) -> Values:
    for name in _first_text(site):
        loading.import_matching(name, site)
    return _leave(site)


def _autodiscover(site: Site) -> Values:
    for name in _first_text(site):
        loading.import_matching(f"*.{name}", site)
    return _leave(site)
