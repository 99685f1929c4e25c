"""Run tokenmill beside its peers, and print a Markdown table of ratios and peak memory."""

import shutil
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import rows, survey
from benchmarks.inputs import Inputs
from benchmarks.peers import CORES
from benchmarks.rows import BERT, GPT2, SMOLLM2, XLMR, Bench, Row
from tokenmill.runtime.terminal import format_size

GROUPS = rows.GROUPS | survey.GROUPS
MEMORY_LIMIT = 1e9
LIBRARIES = ("prefect", "datatrove", "gigatoken", "transformers", "tokenizers", "datasets", "nltk", "sentencepiece")
HEADINGS = ("Job", "Input", "Time", "MB/s", "Peak (at a tenth)", "Against", "Theirs", "Result", "Target", "Met")


def cells(row: Row) -> list[str]:
    ours = row.ours
    peak = f"{ours.peak / 1e9:.2f} GB" + (f" ({row.tenth.peak / 1e9:.2f})" if row.tenth else "")
    met = "no" if not row.met else "yes" if ours.peak < MEMORY_LIMIT else "not memory"
    size, rate = (format_size(ours.size), f"{ours.rate:,.0f}") if ours.size else ("", "")
    return [row.job, size, f"{ours.seconds:.1f} s", rate, peak, row.against, row.theirs, row.result, row.target, met]


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(GROUPS)), help="Run just these groups of rows.")
@click.option("--tenths/--no-tenths", default=True, help="Also build a tenth of each input, to compare memory.")
@click.option("--multilingual", type=click.Path(exists=True, path_type=Path), help="A further corpus for `texts`.")
def main(corpus: Path, work: Path, multilingual: Path | None, only: tuple[str, ...], tenths: bool) -> None:
    inputs = Inputs(corpus, work / f"{corpus.stem}-{corpus.stat().st_size}", multilingual)
    bench = Bench(inputs, work / "scratch", tenths=tenths)
    # What happens once on a machine: downloading tokenizers, compiling loops, creating Prefect's database.
    for tokenizer in (GPT2, BERT, XLMR, SMOLLM2):
        bench.build(inputs.text(1), "--tokenizer", tokenizer)

    print(f"{CORES} cores; " + ", ".join(f"{name} {version(name)}" for name in LIBRARIES) + "\n")
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|", flush=True)
    for name in only or GROUPS:
        for row in GROUPS[name](bench):
            print(f"| {' | '.join(cells(row))} |", flush=True)
    shutil.rmtree(bench.scratch)


main()
