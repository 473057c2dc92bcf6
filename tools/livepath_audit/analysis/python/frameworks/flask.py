"""Flask."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Flask(Framework):
    library = Library(
        trusted_packages=words("flask"),
        registering=words(
            "get post put patch delete route errorhandler before_request after_request teardown_request "
            "add_url_rule"
        ),
        renderers=words("render_template render_template_string stream_template"),
    )
