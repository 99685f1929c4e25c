"""Packings run on made-up documents, in which every token is its own position."""

from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.core.documents import ORIGIN, Documents, scramble
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.packing.base import Packing
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe.output import FormatName
from tokenmill.engine.recipe.specs import format_spec

CLS, SEP, PAD = range(10**9, 10**9 + 3)
PACKINGS = {name: format_spec(name).packings for name in get_args(FormatName)}


def make_job(ids=None, **options):
    facts = {"prefix": (), "suffix": (), "special_ids": (), "unk": None, "mask": None, "highest_id": PAD}
    facts |= {"bos": CLS, "cls": CLS, "eos": SEP, "sep": SEP, "pad": PAD} | (ids or {})
    tokenizer = Tokenizer(name="made-up", folder="", fingerprint="", engine="", vocab_size=1, **facts)
    recipe = Recipe(**{"sources": "in", "out": "out", "tokenizer": "made-up", "format": "arrow", **options})
    return Job(recipe, Folders(Path(), Path(), Path()), (tokenizer,) * len(recipe.columns))


def make_window(job, documents, mask=None, extra_batches=0):
    """A document is a length, a list of sentence lengths, or a pair's two lengths."""
    units = [[each] if isinstance(each, int) else list(each) for each in documents]
    counts = np.array([[1, 1] if job.recipe.paired else [len(each)] for each in units], "<u4")
    lengths = np.array([length for each in units for length in each], "<u4")
    hashes = scramble(np.arange(2 * len(units), dtype=np.uint64)).reshape(-1, 2)
    return SimpleNamespace(
        job=job,
        documents=Documents(np.zeros(len(units), ORIGIN), hashes, counts.reshape(-1, len(job.tokenizers)), lengths),
        tokens=np.arange(lengths.sum(), dtype="<u4"),
        mask=np.array(np.ones(lengths.sum()) if mask is None else mask, "u1"),
        has_mask=job.recipe.chat,
        lead=0,
        tokens_before=0,
        window=SimpleNamespace(last=True, number=0, extra_batches=extra_batches),
    )


def plan(documents, mask=None, ids=None, **options):
    job = make_job(ids, **options)
    return Packing.of(job).plan(make_window(job, documents, mask))


def listed(ragged):
    return [ragged[row].tolist() for row in range(len(ragged))]


def ids_of(rows):
    return listed(Ragged.from_lengths(rows.tokens("<u4"), rows.lengths))


def ledger_of(rows):
    ledger = rows.tally()
    ledger.update(rows.dropped)
    return ledger.report()
