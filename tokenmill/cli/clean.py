import click

from tokenmill.engine.display import format_size, printable


@click.command("clean")
@click.argument("folder", metavar="DIR")
def command(folder: str) -> None:
    """Free a build's cache. Its output stays usable.

    In a shared cache, what other output folders use is kept.
    """
    from tokenmill.engine.cache.clean import clean
    from tokenmill.engine.inspect.output import local_folder

    cleaned = clean(local_folder(folder))
    click.echo(f"Freed {format_size(cleaned.freed)}.")
    for cache, size in cleaned.kept.items():
        if size:
            click.echo(printable(f"{format_size(size)} stays in {cache}, for other builds."))
