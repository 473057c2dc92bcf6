"""Alembic, which runs `env.py` and each revision."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention


class Alembic(Framework):
    conventions = (
        Convention("alembic", r"env\.py", imports=r"alembic\.context", is_program=False),
        Convention("alembic", binds="down_revision", uses=r"(up|down)grade(_\w*)?", is_program=False),
    )
