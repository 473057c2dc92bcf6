"""The roots that a project's other files give, its own conventions, and which packages are libraries."""

import json

import pytest

CODE = {
    "shop/__init__.py": "",
    "shop/jobs.py": "def work(event=None): pass\ndef spare(): pass\nif __name__ == '__main__':\n    work()\n",
}


def _notebook(*lines):
    return json.dumps({"cells": [{"cell_type": "code", "source": [f"{each}\n" for each in lines]}]})


def _job(step):
    return f"jobs:\n  nightly:\n    steps:\n      - {step}\n"


STARTS = {
    "Dockerfile, exec form": ("Dockerfile", 'CMD ["python", "-u", "/srv/shop/jobs.py"]'),
    "Dockerfile, in two parts": ("docker/web.Dockerfile", 'ENTRYPOINT ["python"]\nCMD ["-m", "shop.jobs"]'),
    "Dockerfile, factory": ("Dockerfile.prod", "CMD gunicorn -w 4 \\\n  'shop.jobs:work()'"),
    "compose": ("compose.yml", "services:\n  job:\n    command: python -m shop.jobs"),
    "Helm": ("chart/job.yaml", "{{ if .On }}\ncommand:\n- python\nargs:\n- -m\n- shop.jobs\n{{ end }}"),
    "Procfile": ("Procfile", "web: uvicorn --factory shop.jobs:work --port $PORT"),
    "systemd": ("deploy/shop.service", "[Service]\nExecStart=/opt/env/bin/python3 /opt/shop/jobs.py"),
    "supervisord": ("supervisord.conf", "[program:job]\ncommand=python -m shop.jobs"),
    "uWSGI": ("uwsgi.ini", "[uwsgi]\nmodule = shop.jobs:work"),
    "crontab": ("crontab", "0 3 * * * cd /srv && python shop/jobs.py"),
    "Makefile": ("Makefile", "JOB = shop.jobs\nnightly:\n\t$(PYTHON) -m $(JOB)"),
    "shell, loop": ("run.sh", "cd shop\nfor name in jobs; do uv run $name.py; done"),
    "shell, default": ("bin/start", '#!/bin/sh\nAPP=${APP:-shop.jobs:work}\nexec gunicorn "$APP"'),
    "shell, inline code": ("run.sh", "python -c 'from shop.jobs import work; work()'"),
    "GitHub": (".github/workflows/nightly.yml", _job("run: python shop/jobs.py")),
    "torchrun": ("train.sbatch", "#!/bin/bash\nsrun torchrun --nproc_per_node 8 shop/jobs.py"),
    "Flask's variable": (".flaskenv", "FLASK_APP=shop.jobs:work"),
    "serverless": ("serverless.yml", "functions:\n  job:\n    handler: shop/jobs.work"),
    "Terraform": ("main.tf", 'resource "aws_lambda_function" "job" {\n  handler = "shop.jobs.work"\n}'),
    "notebook": ("notebooks/report.ipynb", _notebook("from shop import jobs as j", "j.work()")),
    "notebook, shell": ("report.ipynb", _notebook("!python -m shop.jobs")),
    "script without a suffix": ("bin/job", "#!/usr/bin/env python3\nimport shop.jobs\nshop.jobs.work()"),
    "README": ("README.md", "Run it:\n\n```sh\npython -m shop.jobs\n```"),
}
STARTS_NOTHING = {
    "a comment": ("Dockerfile", "# CMD python -m shop.jobs"),
    "a copy": ("Dockerfile", "RUN apt install python3\nCOPY shop/jobs.py /srv/"),
    "an echo": ("run.sh", "echo python -m shop.jobs"),
    "a linter": ("Makefile", "lint:\n\tpython -m mypy shop/jobs.py"),
    "a disabled step": (".github/workflows/a.yml", _job("{if: false, run: python shop/jobs.py}")),
    "an example's file": ("examples/Dockerfile", "CMD python -m shop.jobs"),
    "another package": ("Procfile", "web: python -m jobs"),
    "a plan": ("roadmap.yaml", "next: shop.jobs:work"),
    "an unused import": ("report.ipynb", _notebook("from shop.jobs import work")),
    "a broken notebook": ("report.ipynb", "{"),
}


def _verdicts(repo, files, *options):
    verdicts = repo.app("def main(): pass", {**CODE, **files}).verdicts(*options)
    return verdicts["shop.jobs.work"], verdicts["shop.jobs.spare"]


@pytest.mark.parametrize("kind", STARTS)
def test_what_a_file_starts_is_a_root(repo, kind):
    assert _verdicts(repo, dict([STARTS[kind]])) == ("production", "unreached")


@pytest.mark.parametrize("kind", STARTS_NOTHING)
def test_a_mention_starts_nothing(repo, kind):
    assert _verdicts(repo, dict([STARTS_NOTHING[kind]])) == ("unreached", "unreached")


def test_an_edit_to_a_ci_job_is_noticed_with_a_warm_store(repo):
    path = ".github/workflows/nightly.yml"
    assert _verdicts(repo, {})[0] == "unreached"
    assert _verdicts(repo, {path: _job("run: python shop/jobs.py")})[0] == "production"
    assert _verdicts(repo, {path: _job("run: python shop/gone.py")})[0] == "unreached"


@pytest.mark.parametrize(
    ("path", "launcher"),
    [
        ("shop/main.py", {}),
        ("shop/web.py", {"Procfile": "web: fastapi run shop/web.py"}),
        ("shop/web.py", {"shop/asgi.py": "from shop.web import app as application"}),
        ("shop/web.py", {"shop/pyproject.toml": '[tool.fastapi]\nentrypoint = "shop.web:app"'}),
    ],
)
def test_an_application_is_found_by_its_place_or_its_command(repo, path, launcher):
    web = "from fastapi import FastAPI\nfrom shop.jobs import work\napp = FastAPI()\napp.get('/')(work)"
    assert _verdicts(repo, {path: web, **launcher}) == ("production", "unreached")


CONVENTIONS = {
    "shop/hooks/paid.py": (
        "from host import Action, on\n"
        "def run(): pass\n"
        "@on.event('paid')\n"
        "def notify(): pass\n"
        "class Base(Action): pass\n"
        "class Mailer(Base):\n"
        "    def send(self): pass\n"
    )
}


@pytest.mark.parametrize(
    ("setting", "live"),
    [
        ('entry = ["shop/hooks/*.py::run"]', "run"),
        ('entry = ["shop.hooks.*:ru*"]', "run"),
        ('entry-decorators = ["on.event"]', "notify"),
        ('entry-bases = ["host.Action"]', "Mailer.send"),
    ],
)
def test_a_project_can_declare_its_own_conventions(repo, setting, live):
    repo.app("def main(): pass", {**CODE, **CONVENTIONS, ".agents/audit.toml": setting})
    found = {name for name, verdict in repo.verdicts().items() if verdict == "production"}
    # Once its file is loaded, an unknown library's decorator may call `notify`.
    assert found == {"app.cli.main", "shop.hooks.paid.notify", f"shop.hooks.paid.{live}"}


@pytest.mark.parametrize("key", ["entry", "entry-decorators", "entry-bases"])
def test_a_convention_that_matches_nothing_is_named(repo, key):
    result = repo.app("", {".agents/audit.toml": f'{key} = ["none*"]'}).run("reachability")
    assert (result.exit_code, f"{key} 'none*' matches no" in result.stderr) == (2, True)


LIBRARY = {"pyproject.toml": '[project]\nname = "words"', "words/__init__.py": "def count(): pass"}


@pytest.mark.parametrize(
    ("script", "verdict"),
    [("scripts/release.py", "production"), ("bump.py", "production"), ("main.py", "unreached")],
)
def test_a_chore_leaves_a_library_a_library(repo, script, verdict):
    repo.write({**LIBRARY, script: "import words\nif __name__ == '__main__':\n    print(words)"})
    repo.write({"Makefile": f"run:\n\tpython {script}"})
    assert repo.verdicts()["words.count"] == verdict


def test_each_package_of_a_workspace_is_judged_by_itself(repo):
    repo.write({f"libs/words/{path}": text for path, text in LIBRARY.items()})
    repo.write({f"web/{path}": text for path, text in CODE.items()})
    repo.write({"web/pyproject.toml": '[project]\nname = "shop"', "web/Procfile": "job: python -m shop.jobs"})
    assert repo.verdicts() == {
        "words.count": "production",
        "shop.jobs.work": "production",
        "shop.jobs.spare": "unreached",
    }
    assert "No program was found in libs/words" in repo.run("reachability").stdout


def test_a_script_beside_a_librarys_package_is_not_part_of_its_api(repo):
    script = 'def fit(): pass\ndef spare(): pass\nif __name__ == "__main__":\n    fit()\n'
    assert repo.write({**LIBRARY, "scripts/tune.py": script}).verdicts() == {
        "words.count": "production",
        "scripts.tune.fit": "production",
        "scripts.tune.spare": "unreached",
    }


def test_a_docs_package_that_production_imports_is_production(repo):
    docs = {"app/docs/__init__.py": "", "app/docs/pdf.py": "def render(): pass"}
    docs["app/docs/load.py"] = "def load(): __import__('app.docs.' + input()).render()"
    repo.app("from app.docs.load import load\ndef main(): load()", docs)
    assert repo.verdicts()["app.docs.pdf.render"] == "production"


def test_a_folder_with_tests_in_its_name_holds_tests(repo):
    assert _verdicts(repo, {"tests_e2e/steps.py": "from shop.jobs import work\nwork()"})[0] == "test-only"


RUNS = "from shop.jobs import work\n"


@pytest.mark.parametrize(
    ("path", "text", "verdict"),
    [
        ("shop/__main__.py", RUNS + "work()", "production"),
        ("scripts/try/__main__.py", RUNS + "work()", "unreached"),
        ("shop/scripts/reset.py", RUNS + "if __name__ == '__main__':\n    work()", "production"),
    ],
)
def test_beside_declared_commands_only_a_packages_scripts_are_roots(repo, path, text, verdict):
    assert _verdicts(repo, {path: text})[0] == verdict


@pytest.mark.parametrize(
    ("path", "text"),
    [("fill.py", RUNS + "work()"), ("shop/fill.py", RUNS + "if __name__ == '__main__':\n    work()")],
)
def test_without_declared_commands_a_script_is_a_root(repo, path, text):
    repo.write({"pyproject.toml": '[project]\nname = "shop"', "shop/__init__.py": "", path: text})
    repo.write({"shop/jobs.py": "def work(event=None): pass", "shop/__main__.py": ""})
    assert repo.verdicts()["shop.jobs.work"] == "production"


@pytest.mark.parametrize(
    ("api", "verdict"), [("", "unreached"), ("from words.text import count", "production")]
)
def test_a_training_script_makes_an_application_of_a_package_without_an_api(repo, api, verdict):
    repo.write({**LIBRARY, "words/__init__.py": api, "words/text.py": "def count(): pass"})
    repo.write({"scripts/base_train.py": "import words.text", "run.sh": "python -m scripts.base_train"})
    assert repo.verdicts()["words.text.count"] == verdict
