"""Airflow, which imports every file that may define a DAG, and its plug-ins."""

from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, framework_base, words


class Airflow(Framework):
    library = Library(
        calling_packages=words("airflow"),
        bases=(
            framework_base(
                r"airflow\..*",
                "execute execute_complete pre_execute post_execute poke on_kill get_conn get_link "
                "serialize run notify",
                is_complete=False,
            ),
        ),
    )
    conventions = (
        Convention("airflow", imports=r"airflow\.(.*\.)?(DAG|dag|asset)|dagfactory.*", is_top=True),
        # Such a file may only call a factory of the project's own.
        Convention("airflow", r"dags/.*", is_top=True),
        Convention("airflow", imports=r"airflow\..*\.AirflowPlugin", uses=r"[A-Z]\w*", is_program=False),
        Convention("airflow", r"(airflow_local_settings|webserver_config)\.py", uses=r"[^_]\w*"),
    )
