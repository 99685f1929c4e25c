"""The deployments of `ui` and `serve`. They outlive the command, and so does what the user added to them."""

import re
import socket
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from pydantic import ValidationError

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.runtime.prefect.flow_runs import post
from tokenmill.runtime.prefect.forms import FORMS, Form, Schema

_CRON_SLUG = "tokenmill-serve"
"""Tells the schedule that --cron gave from those that the user added."""
_UNCLAIMED_AFTER = timedelta(seconds=10)
"""A running `ui` takes a form within a second or two."""


@dataclass(frozen=True)
class Deployment:
    flow: Flow[..., Any]
    name: str
    description: str | None
    schema: Schema
    parameters: dict[str, Any]
    cron: CronSchedule | None = None

    def register(self, runner: Runner, client: SyncPrefectClient) -> UUID:
        """Create it or bring it up to date, for runs that start from this process's folder."""
        try:
            earlier = client.read_deployment_by_name(f"{self.flow.name}/{self.name}")
            parameters, schedules = earlier.parameters or {}, earlier.schedules
        except ObjectNotFound:
            parameters, schedules = {}, []
        own = next((schedule for schedule in schedules if schedule.slug == _CRON_SLUG), None)
        if self.cron and schedules and "folder" not in parameters:
            # Version 0.1.0 gave its schedule no slug, but made it before any other.
            own = min(schedules, key=lambda schedule: schedule.created)  # type: ignore[arg-type, return-value]
        for schedule in schedules:
            path = f"/deployments/{schedule.deployment_id}/schedules/{schedule.id}"
            if schedule is own:
                client.request("DELETE", path)  # type: ignore[arg-type]
            elif "folder" in parameters and not schedule.parameters.get("folder"):
                # It stays in the folder in which it was added.
                pinned = schedule.parameters | {"folder": parameters["folder"]}
                client.request("PATCH", path, json={"parameters": pinned})  # type: ignore[arg-type]
        # Fields that are not named here, such as the schedules, stay as they are.
        described = RunnerDeployment(
            name=self.name,
            flow_name=self.flow.name,
            description=self.description,
            # By module path, so that an installed wheel needs no copy of its source.
            entrypoint=f"{self.flow.fn.__module__}.{self.flow.fn.__name__}",
            parameters=parameters | self.parameters | {"folder": str(Path.cwd())},
            paused=False,
        )
        path = f"/deployments/{(identifier := runner.add_deployment(described))}"
        client.request("PATCH", path, json={"parameter_openapi_schema": self.schema})  # type: ignore[arg-type]
        if self.cron:
            post(client, f"{path}/schedules", [{"schedule": self.cron.model_dump(mode="json"), "slug": _CRON_SLUG}])
        return identifier  # type: ignore[return-value]


def form_deployment(flow: Flow[..., Any], form: Form) -> Deployment:
    return Deployment(flow, form.name, form.description, form.schema(), {})


def scheduled_deployment(
    flow: Flow[..., Any], recipe: Path, cron: str, timezone: str, settle: str | None
) -> Deployment:
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("timezone",):
            raise TokenmillError(f"--timezone: {timezone!r} is unknown. Name one such as Europe/Paris.") from None
        raise TokenmillError(
            f"--cron: {cron!r} is not a schedule. Give minute, hour, day, month and weekday in quotes, such as "
            '"0 3 * * *".'
        ) from None
    # Recipes in two folders may have one name, and must not take each other's runs.
    path = str(recipe.absolute())
    name = f"{re.sub(r'[^A-Za-z0-9_-]+', '-', recipe.stem)}-{key_of(socket.gethostname(), path)[:6]}"
    schema = flow.parameters.model_dump_for_openapi()
    return Deployment(flow, name, flow.description, schema, {"recipe_file": path, "settle": settle}, schedule)


def cancel_unclaimed_forms(client: SyncPrefectClient) -> None:
    """A form that no `ui` is there to run must say so, and not start by surprise days later."""
    overdue = {
        "state": {"name": {"any_": ["Scheduled", "Late"]}},
        "next_scheduled_start_time": {"before_": (datetime.now(UTC) - _UNCLAIMED_AFTER).isoformat()},
    }
    search = {"deployments": {"name": {"any_": [form.name for form in FORMS]}}, "flow_runs": overdue}
    state = {
        "type": "CANCELLED",
        "message": "Only `tokenmill ui` runs the forms. Start it, and retry this run.",
    }
    for run in post(client, "/flow_runs/filter", search):
        post(client, f"/flow_runs/{run['id']}/set_state", {"state": state})
