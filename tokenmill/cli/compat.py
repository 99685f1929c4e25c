from importlib import import_module

import click

_SCRIPTS = {
    "megatron": "Megatron-LM's tools/preprocess_data.py.",
    "camembert": "CamemBERTv2's TFRecord builder.",
    "shard-data": "ExtremeBERT's shard_data.py.",
    "nemo-mt": "NeMo's MTDataPreproc, from a configuration file.",
}


@click.group("compat")
def command() -> None:
    """Stand in for an older script, with its own options."""


def _add_script(name: str, summary: str) -> None:
    # The originals use argparse, whose abbreviations and lists of values click does not read.
    @command.command(name, help=summary, add_help_option=False, context_settings={"ignore_unknown_options": True})
    @click.argument("words", nargs=-1, type=click.UNPROCESSED)
    def script(words: tuple[str, ...]) -> None:
        import_module(f"tokenmill.compat.{name.replace('-', '_')}").main(words)


for _name, _summary in _SCRIPTS.items():
    _add_script(_name, _summary)
