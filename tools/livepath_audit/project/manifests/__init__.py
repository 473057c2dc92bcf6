"""One reader for each kind of file that says how a project is built, packaged or tested."""

import re

_MANIFEST = re.compile(
    r"\.(?:toml|cfg|cmake)$|(?:^|/)(?:CMakeLists\.txt|entry_points\.txt|setup\.py|\.gitignore)$"
)


def is_manifest(path: str) -> bool:
    """Whether a file may decide a project's roots, or which of its files count."""
    return bool(_MANIFEST.search(path))
