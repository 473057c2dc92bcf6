"""Hydra. What a `_target_` names is followed with the other names in data files, in `flow/loading.py`."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, framework_base, words


class Hydra(Framework):
    library = Library(
        calling_packages=words("hydra omegaconf"),
        bases=(
            framework_base(
                r"hydra\..*", r"on_\w+ setup launch sweep manipulate_search_path", is_complete=False
            ),
        ),
    )
    conventions = (Convention("hydra", r"hydra_plugins/.*", uses=r"[A-Z]\w*", is_program=False),)
