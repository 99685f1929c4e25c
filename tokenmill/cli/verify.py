import sys

import click

from tokenmill.cli.printing import echo, echo_json, json_option

_MAX_PROBLEMS_SHOWN = 20


@click.command("verify")
@click.argument("folder", metavar="DIR")
@click.option(
    "--sample",
    type=click.IntRange(0, 1_000_000),
    default=200,
    metavar="N",
    show_default=True,
    help="How many rows to check by encoding their input again with the reference tokenizer.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds the choice of those rows.")
@click.option("--trust-remote-code", is_flag=True, help="Let the folder's tokenizer run the code that comes with it.")
@json_option
def command(folder: str, sample: int, seed: int, trust_remote_code: bool, as_json: bool) -> None:
    """Check that a build is whole and right.

    Checks every checksum, the files' structure and ids, the ledger, and that no text is in two splits. Where the
    inputs are at hand, a sample is encoded again. Exits with 1 if anything fails.
    """
    from tokenmill.engine.inspect.verify import verify

    result = verify(folder, sample=sample, seed=seed, trust_remote_code=trust_remote_code)
    if as_json:
        echo_json(result)
    else:
        for check in result.checks:
            echo([f"{check.status:<8}{check.name:<11}{check.detail}".rstrip()])
            for problem in check.problems[:_MAX_PROBLEMS_SHOWN]:
                echo([f"        {problem}"])
            if len(check.problems) > _MAX_PROBLEMS_SHOWN:
                echo([f"        and {len(check.problems) - _MAX_PROBLEMS_SHOWN:,} more, which --json lists"])
        echo([*(f"Note: {note}" for note in result.notes), f"{folder} {'is sound' if result.ok else 'FAILED'}."])
    sys.exit(0 if result.ok else 1)
