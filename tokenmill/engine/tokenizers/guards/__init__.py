"""The three guards, for every engine: admit by a probe, route around what it did not prove, and audit."""

from msgspec import Struct


class Verdict(Struct, kw_only=True):
    """What the probe has found."""

    refusal: str | None = None
    """Why the engine may not run this tokenizer at all."""
    pages: list[int] = []
    """The pages of 256 code points that have been probed."""
    characters: list[int] = []
    strings: list[str] = []
    """The code points and added tokens that must go to the reference."""
