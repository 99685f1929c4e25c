"""The `tokenmill` command. Each subcommand is a module with a `command`, imported only when it is used."""

import gc
import os
import sys
from importlib import import_module

import click

from tokenmill import __version__
from tokenmill.engine.core.display import printable
from tokenmill.engine.core.errors import TokenmillError, TransientError

COMMANDS = ("build", "plan", "download", "verify", "show", "clean", "train-tokenizer", "ui", "serve", "compat")


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{name.replace('-', '_')}").command if name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="tokenmill")
def tokenmill() -> None:
    """Turn raw text into training-ready token data."""


def main() -> None:
    # Nothing here multiplies matrices, and NumPy's threads would spin while the server and the workers start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        tokenmill(prog_name="tokenmill")
    except (TokenmillError, TransientError, OSError) as error:
        if os.environ.get("TOKENMILL_TRACEBACK"):
            raise
        sys.exit(f"Error: {printable(_explain(error))}")
    finally:
        gc.freeze()  # Spares the exit a search through all of Prefect's objects.


def _explain(error: Exception) -> str:
    if isinstance(error, TokenmillError):
        return str(error)
    cause = str(error)
    if isinstance(error, OSError) and error.strerror:
        cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{cause.rstrip('.')}.\nFinished work is kept: once that is put right, run the same command again."
