"""The models of `serve`, from its arguments or from the `models` list in `--config`."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import click

from livepath.cli.options import settings_from_flags
from livepath.config import EngineSettings, ListedModel, ServerSettings
from livepath.config.ignored import IGNORED
from livepath.config.listing import SHARED_SETTINGS, check_listing
from livepath.errors import SettingsError

_OWN_SETTINGS = {"served_model_name", *IGNORED, *(each.name for each in fields(EngineSettings))} - {
    *SHARED_SETTINGS
}


def listed_models(
    ctx: click.Context, sources: Sequence[str], server: ServerSettings, options: Mapping[str, Any]
) -> list[ListedModel]:
    """Models on the command line replace the file's list, but keep any settings that it gives them."""
    entries = (ctx.default_map or {}).get("models", [])
    if sources:
        by_source = {entry["model"]: entry for entry in reversed(entries)}
        entries = [by_source.get(source, {"model": source}) for source in sources]
    names = server.served_model_name
    if len(entries) > 1 and len(names) not in (0, len(entries)):
        raise click.UsageError(
            f"With {len(entries)} models, --served-model-name takes one name for each. "
            "For more, give each model its own served-model-name in --config."
        )
    models = []
    for index, entry in enumerate(entries):
        own = _own_options(ctx, entry)
        try:
            settings = settings_from_flags(EngineSettings, {**options, **own})
        except SettingsError as error:
            raise SettingsError(f"{entry['where']}: {error}" if own else str(error)) from error
        called = own.get("served_model_name") or (names if len(entries) == 1 else names[index : index + 1])
        limit = None
        if len(entries) > 1 and "max_model_len" not in own:
            limit, settings = settings.max_model_len, replace(settings, max_model_len=None)
        models.append(ListedModel(entry["model"], called or (entry["model"],), settings, limit))
    if server.loads_on_demand(len(models)):
        check_listing(models)
    return models


def _own_options(ctx: click.Context, entry: Mapping[str, Any]) -> dict[str, Any]:
    """An entry's values, each checked as its flag is."""
    own = {}
    for parameter in ctx.command.params:
        if parameter.name in entry and parameter.name != "model":
            where = f"{entry['where']}: {parameter.opts[0].lstrip('-')}"
            if parameter.name not in _OWN_SETTINGS:
                raise click.ClickException(f"{where} is for the whole server. Move it out of models.")
            try:
                own[parameter.name] = parameter.process_value(ctx, entry[parameter.name])
            except click.BadParameter as error:
                raise click.ClickException(f"{where}: {error.message}") from error
    return own
