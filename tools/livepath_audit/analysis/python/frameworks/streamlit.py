"""Streamlit, which runs a script and each of its pages, and Gradio."""

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff
from livepath_audit.analysis.python.flow.state import Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, words

_EVENTS = words("click change input upload select then success blur tick like stop_recording")


class Streamlit(Framework):
    library = Library(
        calling_packages=words("streamlit gradio"),
        transparent=words("cache_data cache_resource experimental_memo experimental_singleton"),
    )
    conventions = (
        Convention("streamlit", imports="streamlit", is_top=True, is_script=True),
        Convention("streamlit", r"pages/[^/]*|streamlit_app\.py", is_top=True, is_script=True),
    )

    def method(self, name: str, site: Site) -> Values:
        """A Gradio component's event, as in `button.click(run)`."""
        is_event = name in _EVENTS and site.flow.imports("gradio")
        return handoff.leave(site, trusted=True) if is_event else None
