"""Flask."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, words


class Flask(Framework):
    library = Library(
        trusted_packages=words("flask"),
        registering=words(
            "get post put patch delete route errorhandler before_request after_request teardown_request "
            "add_url_rule register_blueprint"
        ),
        routers=words("flask.Blueprint flask.blueprints.Blueprint flask.cli.AppGroup quart.Blueprint"),
        router_methods=words(
            "get post put patch delete route add_url_rule register_blueprint errorhandler app_errorhandler "
            "register_error_handler before_request after_request teardown_request before_app_request "
            "after_app_request teardown_app_request context_processor app_context_processor url_defaults "
            "url_value_preprocessor app_template_filter app_template_global app_template_test record "
            "record_once command"
        ),
        renderers=words("render_template render_template_string stream_template"),
    )
