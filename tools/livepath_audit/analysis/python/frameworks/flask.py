"""Flask."""

from livepath_audit.analysis.python.engine.entities import AbstractValue
from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import attributes
from livepath_audit.analysis.python.flow.state import Site
from livepath_audit.analysis.python.flow.values import External
from livepath_audit.analysis.python.frameworks import orm
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, framework_base, words


class Flask(Framework):
    library = Library(
        trusted_packages=words("flask"),
        registering=words(
            "get post put patch delete route errorhandler before_request after_request teardown_request "
            "add_url_rule app_errorhandler register_error_handler before_app_request after_app_request "
            "teardown_appcontext teardown_app_request context_processor app_context_processor url_defaults "
            "shell_context_processor template_filter app_template_filter template_global app_template_global "
            "url_value_preprocessor user_loader request_loader unauthorized_handler add_resource "
            "register_blueprint verify_password verify_token error_handler localeselector as_view"
        ),
        bases=(
            framework_base(
                r"flask\.views\.\w+|flask_rest\w+\.(.*\.)?Resource",
                "get post put patch delete head dispatch_request",
                r"options",
            ),
            framework_base(
                r"(flask_wtf|wtforms)\.(.*\.)?\w*Form",
                r"validate(_\w+)? filter_\w+",
                "process|populate_obj|is_submitted",
            ),
            framework_base(
                r"wtforms\..*Field", "process_(data|formdata) (pre|post)_validate _value", is_complete=False
            ),
            framework_base(r"flask_login\.(.*\.)?\w+Mixin", "get_id is_(active|authenticated|anonymous)", ""),
        ),
        routers=words("flask.Blueprint flask.blueprints.Blueprint flask.cli.AppGroup quart.Blueprint"),
        applications=words("flask.Flask quart.Quart"),
        router_methods=words(
            "get post put patch delete route add_url_rule register_blueprint errorhandler app_errorhandler "
            "register_error_handler before_request after_request teardown_request before_app_request "
            "after_app_request teardown_app_request context_processor app_context_processor url_defaults "
            "url_value_preprocessor app_template_filter app_template_global app_template_test record "
            "record_once command"
        ),
        proxies=words("current_user current_app g"),
        renderers=words("render_template render_template_string stream_template"),
    )

    def attribute(self, value: AbstractValue, name: str, site: Site) -> Values:
        if isinstance(value, External) and value.name.endswith(".current_user"):
            return attributes.load_all(orm.users(site), name, site)
        return None
