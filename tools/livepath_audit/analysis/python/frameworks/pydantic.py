"""pydantic: field declarations, and the validators that run when a model is built."""

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import externals, handoff
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.flow.values import Model
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Base, Library, words

_FIELDS = ("pydantic.Field", "pydantic.PrivateAttr")

_HOOKS = words("model_post_init settings_customise_sources Config model_config")
_VALIDATORS = words(
    "field_serializer field_validator model_serializer model_validator root_validator validator "
    "computed_field"
)


class Pydantic(Framework):
    library = Library(
        trusted_packages=words("pydantic"),
        bases=(
            Base(r"pydantic.*(Model|BaseSettings)", _HOOKS, is_model=True, reads_fields=True),
            Base(r"sqlmodel\.SQLModel", _HOOKS, is_model=True, is_stored=True),
        ),
        type_hooks=words("__get_pydantic_core_schema__ __get_validators__"),
        copiers=words("model_copy"),
        parsers=words(
            "model_validate model_validate_json model_validate_strings parse_obj parse_raw parse_file"
        ),
    )

    def function(self, dotted: str) -> Handler | None:
        if dotted.startswith("pydantic") and dotted.rpartition(".")[2] in _VALIDATORS:
            return _validator
        return externals.field if dotted in _FIELDS else None


def _validator(site: Site) -> Values:
    return (
        handoff.register_callback(True, site) if site.decorating else Model(handoff.register_callback, True)
    )
