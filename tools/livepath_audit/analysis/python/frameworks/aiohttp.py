"""aiohttp."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Aiohttp(Framework):
    library = Library(
        trusted_packages=words("aiohttp"),
        registering=words(
            "get post put patch delete head route add_route "
            "add_get add_post add_put add_patch add_delete add_view"
        ),
        routers=words("aiohttp.web.RouteTableDef"),
        router_methods=words("get post put patch delete head route view"),
    )
