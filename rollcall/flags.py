"""Reads the shared flags and their variables into Settings."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from core.base import values
from core.base.errors import RollcallError
from core.config.rules import WatchRule
from core.config.settings import AnnotationNames, Settings
from rollcall.flag_table import FLAGS, Flag
from rollcall.flag_values import Texts

Given = Mapping[str, Texts]
"""The text of each flag that was set, by its field."""

CONNECTION = ("kubeconfig", "context", "as", "as-group")
"""The flags that say which cluster to reach, and as whom."""
PUBLISHED_FLAGS = "rollcallFlags"
PUBLISHED_RULES = "resourceWatcherRules"
_DEFAULT_RULES = Path("/var/run/config/resourcewatcher.yaml")
_RULES = "resource_watcher_config"
_BY_TARGET = {flag.target: flag for flag in FLAGS}
_SWITCHES = {f"--{flag.name}" for flag in FLAGS if not flag.value}


class Command(click.Command):
    """Takes a switch bare, as `--switch=false`, or as `--switch false`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours = {name for p in self.params if isinstance(p, _Option) for name in p.opts} & _SWITCHES
        following = [*args[1:], ""]
        spelled = [
            f"{word}=true" if word in ours and values.go_bool(after) is None else word
            for word, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, spelled)


class _Option(click.Option):
    """Puts its text into the context, where `given` finds it."""

    def __init__(self, flag: Flag, hidden: bool) -> None:
        super().__init__(
            [*(f"--{name}" for name in (flag.name, flag.alias) if name), f"flag_{flag.target}"],
            multiple=True,
            metavar=flag.value,
            help=flag.help,
            hidden=hidden,
            expose_value=False,
            callback=lambda ctx, _, texts: ctx.meta.setdefault(__name__, {}).update(
                {flag.target: texts}
            ),
        )


def add_to(
    command: click.Command,
    hidden: bool = False,
    without: tuple[str, ...] = (),
    only: tuple[str, ...] = (),
) -> None:
    """`hidden` keeps all but the cluster's flags out of --help."""
    for flag in FLAGS:
        if flag.name not in without and (flag.name in only or not only):
            command.params.append(_Option(flag, hidden and flag.name not in CONNECTION))


def given(ctx: click.Context) -> dict[str, Texts]:
    """A flag beats its ROLLCALL_ variable, which beats the other tool's. Empty means not set."""
    typed = ctx.meta.get(__name__, {})
    found: dict[str, Texts] = {}
    for flag in FLAGS:
        variables = [
            os.environ.get(name, "") for name in (flag.own_variable, flag.variable) if name
        ]
        options = (typed.get(flag.target, ()), *([text] for text in variables))
        if texts := next(filter(None, ([t for t in one if t.strip()] for one in options)), None):
            found[flag.target] = texts
    return found


def connection(ctx: click.Context) -> Settings:
    """Enough to reach the cluster, before the other settings are known."""
    texts = given(ctx)
    ours = (flag for flag in FLAGS if flag.name in CONNECTION and flag.target in texts)
    return Settings(**{flag.target: _parse(flag, texts[flag.target]) for flag in ours})


def settings_from(texts: Given, rules: bytes | None = None) -> Settings:
    """`rules` stands in for Resource watcher's file."""
    parsed = {
        target: _parse(_BY_TARGET[target], texts[target]) for target in texts.keys() & _BY_TARGET
    }
    renames = {f.name: parsed[f.name] for f in fields(AnnotationNames) if f.name in parsed}
    own = {f.name: parsed[f.name] for f in fields(Settings) if f.name in parsed}
    settings = Settings(
        **own, annotations=AnnotationNames(**renames), watcher_rules=_watcher_rules(texts, rules)
    )
    if not settings.source_kinds or len(settings.resources_to_ignore) > 1:
        raise RollcallError("--resources-to-ignore: it takes configmaps or secrets, not both")
    if settings.allowed_senders and not settings.audience:
        raise RollcallError("--allowed-senders needs --audience, or no sender is identified")
    for rule in settings.watcher_rules:
        for namespace in (rule.namespace, *(action.namespace for action in rule.actions)):
            if not settings.covers(namespace):
                raise RollcallError(
                    f"a Resource watcher rule names {namespace}, which is out of scope"
                )
    return settings


def remarks(texts: Given, settings: Settings) -> list[str]:
    """What is accepted, yet will not do what its author may think."""
    found = [
        f"--{flag.name} is accepted. {flag.help}"
        for flag in FLAGS
        if flag.target in texts and flag.help.startswith("No effect")
    ]
    if settings.log_format not in ("text", "json"):
        found.append("--log-format is neither text nor json, so it is text")
    if settings.namespaces and (settings.namespaces_to_ignore or settings.namespace_selector):
        found.append(
            "--namespace-selector and --namespaces-to-ignore have no effect with --namespaces"
        )
    if settings.alert_on_reload != bool(settings.alert_webhook_url):
        found.append("no alert is sent without both ALERT_ON_RELOAD=true and ALERT_WEBHOOK_URL")
    return found


def published(texts: Given) -> dict[str, str]:
    """The settings for the meta-info ConfigMap, from which `rollcall status` reads them."""
    public = {target: one for target, one in texts.items() if not _BY_TARGET[target].private}
    found = {PUBLISHED_FLAGS: json.dumps(public)}
    if path := _rules_path(texts):
        found[PUBLISHED_RULES] = path.read_text(errors="replace")
    return found


def _parse(flag: Flag, texts: Texts) -> Any:
    try:
        return flag.parse(texts)
    except ValueError as error:
        sets_it = (
            name for name in (flag.own_variable, flag.variable) if os.environ.get(name) == texts[-1]
        )
        raise RollcallError(f"{next(sets_it, f'--{flag.name}')}: {error}") from None


def _rules_path(texts: Given) -> Path | None:
    if _RULES in texts:
        return Path(texts[_RULES][-1])
    return _DEFAULT_RULES if _DEFAULT_RULES.is_file() else None


def _watcher_rules(texts: Given, content: bytes | None) -> tuple[WatchRule, ...]:
    path = _rules_path(texts)
    if path is None and content is None:
        return ()
    # Importing YAML takes time and memory, and most installations have no rules.
    from core.config import rules_file

    return rules_file.load(path) if path else rules_file.parse(content or b"", PUBLISHED_RULES)
