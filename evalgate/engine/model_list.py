"""Checks the names that --models lists, and loads the suite for each."""

from dataclasses import replace

from evalgate.config import Settings
from evalgate.errors import UserError
from evalgate.gateway.prices import plain_model_name
from evalgate.suite.loader import load_suite
from evalgate.suite.model import Suite
from evalgate.suite.problems import did_you_mean
from evalgate.text import quoted

_ALIASES = ("haiku", "sonnet", "opus", "fable", "opusplan", "best", "default")


def suites_by_model(settings: Settings) -> dict[str | None, Suite]:
    """The suite with each model's gates. Raises UserError for a name that would fail only after others had spent."""
    _check_names(settings)
    first, *others = settings.models or [settings.model]
    suites = {first: load_suite(replace(settings, model=first))}
    # Plugins that are the same objects are copied and checked once.
    shared = {plugin.path: plugin for plugin in suites[first].plugins}
    for model in others:
        suite = load_suite(replace(settings, model=model))
        cases = (replace(case, plugins=tuple(shared.get(p.path, p) for p in case.plugins)) for case in suite.cases)
        suites[model] = replace(suite, cases=tuple(cases))
    return suites


def _check_names(settings: Settings) -> None:
    if twice := [name for name in settings.models if settings.models.count(name) > 1]:
        raise UserError(f"--models lists {quoted(twice[0])} twice. List each model once.")
    if joined := [name for name in settings.models if "," in name]:
        raise UserError(f"--models: {quoted(joined[0])} has a comma. Put only spaces between the models.")
    accepted = {*_ALIASES, *dict(settings.price)}
    for name in (name for name in settings.models if accepted.isdisjoint([name, name.removesuffix("[1m]")])):
        # It is slow to import.
        from genai_prices.data import providers

        listed = next(provider.models for provider in providers if provider.id == "anthropic")
        known = {plain_model_name(model.id) for model in listed}
        if plain_model_name(name) not in known:
            raise UserError(
                f"--models: {quoted(name)} is not a known model.{did_you_mean(name, [*_ALIASES, *sorted(known)])} "
                "If the name is right, give its price, as in --price MODEL=3,15. Put the target before --models."
            )
