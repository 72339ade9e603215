"""A report as HTML. Every value passes through Jinja's escaping, and the page has no script and loads nothing."""

import json
from typing import Any

import jinja2
from markupsafe import Markup

from gmonk.display import plans, words
from gmonk.display.next_steps import next_steps
from gmonk.next_command import command
from gmonk.report import cells, picture, statuses
from gmonk.report.gather import Report


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gmonk.report"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "counted": words.count,
        "when": words.when,
        "clip": words.clip,
        "number": "{:,}".format,
        "json": lambda fact: json.dumps(fact, ensure_ascii=False),
    }
    environment.globals |= {
        "cells": cells,
        "command": command,
        "is_troubled": plans.is_troubled,
        "shown_status": statuses.shown_status,
    }
    plan = report.plan
    return environment.get_template("report.html").render(
        **vars(report),
        omissions=report.omissions(),
        tally=statuses.tally(plan.verdicts),
        strip=picture.strip(plan.verdicts),
        schema_changes=[verdict for verdict in plan.verdicts if plans.changes_schema(verdict)],
        restores_schema=plans.restores_schema(plan),
        steps=next_steps(plan),
        listed={entry.verdict.action.id for entry in report.timeline},
    )


def _visible(value: Any) -> Any:
    return words.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value
