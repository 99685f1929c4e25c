"""tokenmill's own engine: cut text into words at the tokenizer's seams, and remember each word's ids.

A new word is spelled (spelling.py) and split into pieces (../models.py) in compiled code if all its characters
are normalized without regard to their neighbours. Any other word is encoded by the reference.
"""

from tokenmill.engine.tokenizers.engines import Engine
from tokenmill.engine.tokenizers.engines.memo.engine import Memo
from tokenmill.engine.tokenizers.references import Reference

VERSION = "2"


def load(reference: Reference) -> Engine | None:
    seams = getattr(reference, "word_seams", reference.seams)
    return None if seams is None else Memo(reference, seams)
