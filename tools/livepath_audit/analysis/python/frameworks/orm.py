"""What a query gives, in Django's ORM and in SQLAlchemy's.

A `Query` always travels beside an unknown value. So it makes calls on its rows exact, and loses none.
"""

from livepath_audit.analysis.python.engine.entities import UNKNOWN, AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import containers, externals, handoff
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import ClassObject, Model, Query, TypeOf, subtypes
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.hierarchy import Class
from livepath_audit.analysis.python.library import Library, framework_base, words

_ONE = words(
    "get first last latest earliest create aget afirst acreate one one_or_none scalar scalar_one "
    "scalar_one_or_none first_or_404 one_or_404 get_or_404"
)
_ONE_AND_FLAG = words("get_or_create update_or_create")
_MANY = words(
    "all filter filter_by exclude where order_by annotate select_related prefetch_related distinct only "
    "defer using reverse iterator select_for_update join outerjoin options limit offset scalars unique "
    "group_by having paginate items"
)
# The methods of a session that are given a model or a statement.
_RUNS = words("query execute exec scalars scalar get get_or_404 first_or_404 paginate")
_PACKAGES = ("sqlalchemy", "flask_sqlalchemy", "sqlmodel", "alchemical")


class Orm(Framework):
    library = Library(
        calling_packages=words("sqlalchemy sqlmodel"),
        made_by_calls=words(
            "flask_sqlalchemy.SQLAlchemy sqlalchemy.orm.declarative_base "
            "sqlalchemy.ext.declarative.declarative_base"
        ),
        bases=(
            framework_base(
                r"(flask_sqlalchemy\.SQLAlchemy\(\)|alchemical)\.Model"
                r"|sqlalchemy\..*(declarative_base\(\)|DeclarativeBase)",
                "",
                "",
                is_stored=True,
            ),
            framework_base(
                r"sqlalchemy\..*TypeDecorator",
                "process_(bind_param|result_value|literal_param) load_dialect_impl",
                is_complete=False,
            ),
        ),
    )

    def function(self, dotted: str) -> Handler | None:
        if dotted.startswith("sqlalchemy.") and dotted.endswith(".relationship"):
            return related
        if dotted.startswith(("sqlalchemy.", "sqlmodel.")) and dotted.endswith(".select"):
            return lambda site: site.flow.union(handoff.leave(site, True), query(site.arg(0), site))
        return None

    def method(self, name: str, site: Site) -> Values:
        if (
            name not in _RUNS
            or not site.args
            or not any(each in site.flow.index.extended_packages for each in _PACKAGES)
        ):
            return None
        found = query(site.arg(0), site)
        return site.flow.union(externals.call_unknown(site), row(found, site) if name in _ONE else found)

    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        if isinstance(value, Query):
            return site.flow.union(
                UNKNOWN, Model(_call, (value.cls, name)), value if name == "items" else None
            )
        return query(value, site) if name == "query" and isinstance(value, ClassObject | TypeOf) else None


def query(source: Values, site: Site) -> Values:
    """A query for each model or query among the values."""

    def over(value: AbstractValue) -> Values:
        if isinstance(value, ClassObject | TypeOf):
            cls = value.cls if isinstance(value, ClassObject) else value.instance.cls
            if cls.is_stored:
                handoff.hand_over(ClassObject(cls), site, trusted=True)
                return Query(cls)
        return value if isinstance(value, Query) else None

    return site.flow.map(source, over)


def users(site: Site) -> Values:
    """Whoever is logged in."""
    return site.flow.union(*map(subtypes, site.flow.index.stored_classes("User")))


def related(site: Site) -> Values:
    """On an instance, a relation gives an instance of the other model, which a string may name."""
    flow, call = site.flow, site.call
    given = [*call.arguments[:1], *(at for key, at in call.keywords if key == "to")] if call else []
    names = (str(each).rpartition(".")[2] for each in site.frame.code.literals(tuple(given)))
    named = (ClassObject(cls) for name in names for cls in flow.index.stored_classes(name))
    found = row(query(flow.union(site.arg(0), site.keyword("to"), *named), site), site)
    return flow.union(handoff.leave(site, trusted=True), found)


def row(queries: Values, site: Site) -> Values:
    return site.flow.map(queries, lambda each: subtypes(each.cls) if isinstance(each, Query) else None)


@handoff.effect
def _call(subject: tuple[Class, str], site: Site) -> Values:
    cls, name = subject
    if name in _ONE_AND_FLAG:
        return containers.tuple_of(site.frame, subtypes(cls), UNKNOWN)
    return subtypes(cls) if name in _ONE else Query(cls) if name in _MANY else None
