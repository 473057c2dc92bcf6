"""Servers and serverless hosts: where they look for an application, and how code names one for them."""

from collections.abc import Iterator

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff, loading
from livepath_audit.analysis.python.flow.state import Handler, Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, framework_base, words

_APPLICATION = "app|application|create_app|make_app"
_USUAL_FILE = r"(main|app|api|application|server|index|function_app)\.py"
_PACKAGES = ("fastapi", "starlette", "flask", "quart", "sanic", "litestar", "falcon", "chalice", "azure")


def _usual_places(package: str) -> Iterator[Convention]:
    yield Convention(package, _USUAL_FILE, binds=_APPLICATION, uses=_APPLICATION, is_top=True)
    made_here = rf"{package}\.(FastAPI|Starlette|Flask|Quart|Sanic|Litestar)"
    yield Convention(package, rf"{_USUAL_FILE}|__init__\.py", made_here, _APPLICATION, _APPLICATION)


class Servers(Framework):
    library = Library(
        calling_packages=words("litestar falcon sanic quart"),
        bases=(
            framework_base(r"litestar\.(.*\.)?Controller", "", ""),
            framework_base(r"litestar\..*Plugin(Protocol)?", r"on_\w+_init", is_complete=False),
        ),
    )
    conventions = (
        Convention("", r"(\w+_)?[aw]sgi\.py", binds=_APPLICATION, uses=_APPLICATION),
        Convention("", r"gunicorn([._]conf(ig)?)?\.py", uses=r"(on|when|pre|post|worker|child)_\w+"),
        Convention("", binds="lambda_handler", uses="lambda_handler", is_top=True),
        Convention("functions_framework", r"main\.py", imports="functions_framework"),
        *(each for package in _PACKAGES for each in _usual_places(package)),
    )

    def function(self, dotted: str) -> Handler | None:
        return _serve if dotted in ("uvicorn.run", "uvicorn.Config", "granian.Granian") else None


def _serve(site: Site) -> Values:
    """The application may be given as `"shop.main:app"`."""
    if site.call:
        given = (*site.call.arguments[:1], *(at for key, at in site.call.keywords if key == "app"))
        for name in site.frame.code.literals(given):
            loading.mention(str(name), site.frame, doubt="")
    return handoff.leave(site, trusted=True)
