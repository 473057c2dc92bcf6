"""Programs that load a project's files by name: model servers, bots, crawlers and task runners."""

from livepath_audit.analysis.python.engine.partition import Values
from livepath_audit.analysis.python.flow import handoff
from livepath_audit.analysis.python.flow.state import Site
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.library import Convention, Library, framework_base, words

_CLASS = r"[A-Z]\w*[a-z]\w*"
_PUBLIC = r"[^_]\w*"
_SAGEMAKER = "(model|input|predict|output|transform)_fn"


class Hosts(Framework):
    library = Library(
        calling_packages=words(
            "discord nextcord disnake pyramid scrapy locust dishka dependency_injector rq huey dramatiq"
        ),
        registering=words("add_cog"),
        registering_decorators=words(
            "register on listen listener listens_for subscribe subscriber event command handler message "
            "message_handler callback_query callback_query_handler scheduled_job tool resource prompt"
        ),
        bases=(
            framework_base(
                r"(discord|nextcord|disnake)\..*",
                r"(cog|on)_\w+ setup_hook convert transform callback interaction_check",
                is_complete=False,
            ),
            framework_base(
                r"scrapy\..*Spider", "parse start start_requests from_crawler closed", is_complete=False
            ),
        ),
    )
    conventions = (
        Convention("", binds="model_fn", uses=_SAGEMAKER, is_top=True, is_program=False),
        Convention("", r"model\.py", binds="TritonPythonModel", uses="TritonPythonModel", is_program=False),
        Convention("", r"handler\.py", binds="EndpointHandler", uses="EndpointHandler", is_program=False),
        Convention("ts", imports=r"ts\.torch_handler\..*", uses=f"{_CLASS}|handle", is_top=True),
        Convention("", r"hubconf\.py", uses=_PUBLIC, is_program=False),
        *(
            Convention(each, binds="setup", uses="setup|teardown", is_program=False)
            for each in ("discord", "nextcord", "disnake")
        ),
        Convention("pyramid", binds="includeme", uses="includeme", is_program=False),
        Convention("pyramid", imports=r"pyramid\.(view|events).*", is_program=False),
        Convention("scrapy", r"settings\.py", binds="BOT_NAME", uses="[A-Z_]+"),
        Convention("scrapy", r"spiders/.*", imports="scrapy.*", uses=_CLASS, is_program=False),
        Convention("locust", r"locustfile\.py", uses=_CLASS, is_program=False),
        Convention("fabric", r"fabfile(/__init__)?\.py", uses=_PUBLIC, is_program=False),
        Convention("invoke", r"tasks(/__init__)?\.py", imports="invoke.*", is_program=False),
        # A server executes such a file to get its settings.
        Convention("", r"[\w-]+\.conf\.py|(jupyter\w*|superset)_config\.py", is_top=True, is_program=False),
    )

    def method(self, name: str, site: Site) -> Values:
        """submitit also calls the `checkpoint` method of a job that it is given."""
        is_job = name == "submit" and site.flow.imports("submitit")
        return handoff.leave(site, trusted=True, foreign=True) if is_job else None
