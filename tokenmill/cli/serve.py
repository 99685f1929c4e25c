from pathlib import Path

import click

from tokenmill.cli.options import recipe_from
from tokenmill.cli.ui import port_option


@click.command("serve")
@click.argument("recipe", type=click.Path(path_type=Path))
@click.option("--cron", required=True, metavar="SCHEDULE", help='When to run, such as "0 3 * * *" for 03:00 each day.')
@click.option("--timezone", default="UTC", show_default=True, help="The schedule's zone, such as Europe/Paris.")
@click.option("--settle", metavar="TIME", help="Leave files modified this recently for the next run.  [default: 5m]")
@port_option
def command(recipe: Path, cron: str, timezone: str, settle: str | None, port: int | None) -> None:
    """Run a recipe file on a schedule.

    Each run tokenizes only what is new. Runs never overlap. The UI shows them, as with `tokenmill ui`.
    """
    recipe_from({"recipe": recipe, "settle": settle})  # A mistake should show now, not at night.
    from tokenmill.runtime.prefect.server import import_prefect_privately

    import_prefect_privately()
    from tokenmill.flows.scheduled import scheduled_flow
    from tokenmill.runtime.prefect.deployments import scheduled_deployment
    from tokenmill.runtime.prefect.serving import serve

    deployment = scheduled_deployment(scheduled_flow, recipe, cron, timezone, settle)
    serve([deployment], port=port, at_once=1, greeting=f"Running {recipe} at {cron} ({timezone}).")
