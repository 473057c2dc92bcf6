"""What frameworks do with the tree's code, with one module for each.

To add one, subclass `interface.Framework` in a new module and list it here.
"""

from functools import reduce
from operator import or_

from livepath_audit.analysis.python import stdlib
from livepath_audit.analysis.python.frameworks.aiohttp import Aiohttp
from livepath_audit.analysis.python.frameworks.airflow import Airflow
from livepath_audit.analysis.python.frameworks.alembic import Alembic
from livepath_audit.analysis.python.frameworks.anyio import AnyIo
from livepath_audit.analysis.python.frameworks.argparse import Argparse
from livepath_audit.analysis.python.frameworks.attrs import Attrs
from livepath_audit.analysis.python.frameworks.celery import Celery
from livepath_audit.analysis.python.frameworks.click import Click
from livepath_audit.analysis.python.frameworks.django import Django
from livepath_audit.analysis.python.frameworks.fastapi import FastApi
from livepath_audit.analysis.python.frameworks.fire import Fire
from livepath_audit.analysis.python.frameworks.flask import Flask
from livepath_audit.analysis.python.frameworks.hosts import Hosts
from livepath_audit.analysis.python.frameworks.hydra import Hydra
from livepath_audit.analysis.python.frameworks.interface import Framework
from livepath_audit.analysis.python.frameworks.jinja import Jinja
from livepath_audit.analysis.python.frameworks.lightning import Lightning
from livepath_audit.analysis.python.frameworks.marshmallow import Marshmallow
from livepath_audit.analysis.python.frameworks.numpy import NumPy
from livepath_audit.analysis.python.frameworks.orm import Orm
from livepath_audit.analysis.python.frameworks.pickle import Pickle
from livepath_audit.analysis.python.frameworks.pluggy import Pluggy
from livepath_audit.analysis.python.frameworks.pydantic import Pydantic
from livepath_audit.analysis.python.frameworks.pytest import Pytest
from livepath_audit.analysis.python.frameworks.servers import Servers
from livepath_audit.analysis.python.frameworks.singledispatch import SingleDispatch
from livepath_audit.analysis.python.frameworks.streamlit import Streamlit
from livepath_audit.analysis.python.frameworks.torch import Torch
from livepath_audit.analysis.python.frameworks.tornado import Tornado
from livepath_audit.analysis.python.frameworks.tqdm import Tqdm
from livepath_audit.analysis.python.frameworks.typer import Typer
from livepath_audit.analysis.python.frameworks.wagtail import Wagtail
from livepath_audit.analysis.python.library import Library

FRAMEWORKS: list[Framework] = [
    SingleDispatch(),
    Argparse(),
    Aiohttp(),
    Airflow(),
    Alembic(),
    AnyIo(),
    Attrs(),
    Celery(),
    Click(),
    Django(),
    FastApi(),
    Fire(),
    Flask(),
    Hosts(),
    Hydra(),
    Jinja(),
    Lightning(),
    Marshmallow(),
    NumPy(),
    Orm(),
    Pickle(),
    Pluggy(),
    Pydantic(),
    Pytest(),
    Servers(),
    Streamlit(),
    Torch(),
    Tornado(),
    Tqdm(),
    Typer(),
    Wagtail(),
]
# All that is known by name.
KNOWN: Library = reduce(or_, (each.library for each in FRAMEWORKS), stdlib.LIBRARY)
