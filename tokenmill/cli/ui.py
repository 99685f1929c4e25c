import click

port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The UI's port on 127.0.0.1. By default 4200, or any free one.",
)


@click.command("ui")
@port_option
def command(port: int | None) -> None:
    """Start, watch, cancel and retry builds in the browser.

    Starts a Prefect server on this machine, behind a generated password, unless PREFECT_API_URL names one.
    """
    from tokenmill.runtime.prefect.server import import_prefect_privately

    import_prefect_privately()
    from tokenmill.flows.form import form_flow
    from tokenmill.runtime.prefect.deployments import form_deployment
    from tokenmill.runtime.prefect.forms import FORMS
    from tokenmill.runtime.prefect.serving import serve

    deployments = [form_deployment(form_flow, form) for form in FORMS]
    serve(deployments, port=port, at_once=None, greeting="Choose a deployment, then Run and Custom run.")
