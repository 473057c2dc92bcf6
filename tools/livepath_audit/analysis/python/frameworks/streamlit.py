"""Streamlit, which runs a script and each of its pages."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, words


class Streamlit(Framework):
    library = Library(
        calling_packages=words("streamlit gradio"),
        transparent=words("cache_data cache_resource experimental_memo experimental_singleton"),
    )
    conventions = (
        Convention("streamlit", imports="streamlit", is_top=True, is_script=True),
        Convention("streamlit", r"pages/[^/]*|streamlit_app\.py", is_top=True, is_script=True),
    )
