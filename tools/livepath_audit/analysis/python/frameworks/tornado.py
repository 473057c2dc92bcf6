"""Tornado."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, framework_base, words

_HANDLER_HOOKS = r"""
    get post put patch delete head options initialize prepare write_error set_default_headers data_received
    on_\w+ open check_\w+ select_subprotocol get_current_user
"""


class Tornado(Framework):
    library = Library(
        calling_packages=words("tornado"),
        bases=(
            framework_base(
                r"tornado\.web\.Application",
                "log_request find_handler get_handler_delegate start_request",
                r"listen|reverse_url|on_close|add_\w+",
            ),
            framework_base(r"tornado\.web(socket)?\.\w+Handler", _HANDLER_HOOKS, is_complete=False),
        ),
        renderers=words("render render_string"),
    )
