"""Tokenizers: resolved once a build, then run on fast engines under guards.

loading/ turns a name into a folder, references/ holds the libraries that define the right ids, engines/ the
faster ways to the same ids, and guards/ what keeps those honest.
"""

from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.recipe.job import Job
from tokenmill.engine.tokenizers.contract import Encoded, Encoder

__all__ = ["Encoded", "Encoder", "Tokenizer", "open_encoder", "resolve", "warm"]


def resolve(job: Job) -> tuple[Tokenizer, ...]:
    """Fetch, check and probe the recipe's tokenizers: one for each of its columns."""
    from tokenmill.engine.tokenizers.resolving import resolve_columns

    return resolve_columns(job)


def warm(tokenizer: Tokenizer, *, parse: bool = False) -> None:
    """Load a tokenizer into this process ahead of its first shard."""
    from tokenmill.engine.tokenizers.encoder import ShardEncoder

    ShardEncoder(tokenizer, parse=parse, seed="", share=1).encode([b"Ready."])


def open_encoder(job: Job, tokenizer: Tokenizer, *, seed: str, share: float, parse: bool | None = None) -> Encoder:
    """An encoder for a shard that is at most `share` of the build's input.

    `parse` overrides the recipe's --special-tokens.
    """
    from tokenmill.engine.tokenizers.encoder import ShardEncoder

    if parse is None:
        parse = job.recipe.special_tokens == "parse"
    return ShardEncoder(tokenizer, parse=parse, seed=seed, share=share)
