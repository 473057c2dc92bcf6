"""The `livepath` command. Subcommands import torch only when they run, so `--help` is quick."""

import click

from livepath.cli.bench import bench
from livepath.cli.chat import chat
from livepath.cli.generate import generate
from livepath.cli.quantize import quantize
from livepath.cli.serve import serve
from livepath.cli.synthesize import synthesize


@click.group(
    commands=[serve, chat, generate, synthesize, bench, quantize],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="livepath")
def main() -> None:
    """Run and serve language models."""
