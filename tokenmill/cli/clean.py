import click

from tokenmill.engine.core.display import format_size, printable


@click.command("clean")
@click.argument("folder", metavar="DIR")
@click.option("--work-dir", metavar="DIR", help="For an output in a bucket: the same as its build had.")
def command(folder: str, work_dir: str | None) -> None:
    """Free a build's cache. Its output stays usable.

    In a shared cache, what other output folders use is kept. For an output in a bucket, this frees the local working
    folder.
    """
    from tokenmill.engine.output.clean import clean
    from tokenmill.engine.recipe.job import working_folder
    from tokenmill.engine.storage.manifest_dirs import find_manifest_dir

    cleaned = clean(find_manifest_dir(working_folder(folder, work_dir)))
    click.echo(f"Freed {format_size(cleaned.freed)}.")
    for cache, size in cleaned.kept.items():
        if size:
            click.echo(printable(f"{format_size(size)} stays in {cache}, for other builds."))
