"""One reader for each kind of file that says how a project is built, packaged, deployed or tested."""

import re

_MANIFEST = re.compile(
    r"\.(?:toml|cfg|cmake)$|(?:^|/)(?:CMakeLists\.txt|entry_points\.txt|setup\.py|\.gitignore)$"
    r"|(?:^|/)(?:[jt]sconfig[\w.-]*\.json|index\.html|go\.mod|go\.work)$"
)
# A name without a suffix covers Dockerfile, Procfile, Makefile, crontab and the scripts in `bin`.
_LAUNCHER = re.compile(
    r"(?i)\.(?:ya?ml|sh|bash|mk|bat|ps1|sbatch|slurm|ipynb|ini|toml|conf|service|cron|env|tf|dockerfile)"
    r"(?:\.(?:j2|in|tpl|tmpl|template|example|sample))?$"
    r"|(?:^|/)(?:[\w-]+|(?:dockerfile|containerfile|procfile|makefile|\.env|\.flaskenv)[\w.-]*"
    r"|readme\.(?:md|rst)|docs?/.*\.(?:md|rst)|[\w.-]+\.py[.-](?:j2|in|tpl|tmpl|template|example|sample|dist)"
    r"|(?:config|openapi|swagger|logging|package|app|vercel|railway|langgraph|zappa_settings|[\w.-]*task-?def[\w-]*)\.json)$"
)


def is_launcher(path: str) -> bool:
    """Whether a file may hold a command or a setting that starts the project's code."""
    return bool(_LAUNCHER.search(path))


def is_manifest(path: str) -> bool:
    """Whether a file may decide a project's roots, or which of its files count."""
    return bool(_MANIFEST.search(path)) or is_launcher(path)
