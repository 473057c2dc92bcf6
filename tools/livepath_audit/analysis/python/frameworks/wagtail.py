"""Wagtail. Django's model loads its pages and `wagtail_hooks`."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Library, framework_base, words


class Wagtail(Framework):
    library = Library(
        calling_packages=words("wagtail modelcluster"),
        bases=(
            framework_base(
                r"(wagtail|modelcluster)\..*",
                "get_(context|template|url_parts|sitemap_urls|preview_template|preview_context|queryset) "
                "serve serve_preview route save clean __str__ get_api_representation preview_modes",
                is_complete=False,
            ),
        ),
    )
