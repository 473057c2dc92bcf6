"""What third-party libraries do with the tree's code. Each file has one subclass of `Framework`."""

from livepath_audit.analysis.python.frameworks.argparse import Argparse
from livepath_audit.analysis.python.frameworks.click import Click
from livepath_audit.analysis.python.frameworks.fastapi import FastApi
from livepath_audit.analysis.python.frameworks.pydantic import Pydantic
from livepath_audit.analysis.python.frameworks.singledispatch import SingleDispatch
from livepath_audit.analysis.python.frameworks.torch import Torch

FRAMEWORKS = (SingleDispatch(), Argparse(), Click(), FastApi(), Pydantic(), Torch())
