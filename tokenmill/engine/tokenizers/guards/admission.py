"""What the probe and the audit have found about an engine on a tokenizer, kept between builds."""

from pathlib import Path

from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.tokenizers.cache import TokenizerCache
from tokenmill.engine.tokenizers.card import TokenizerInfo
from tokenmill.engine.tokenizers.contract import REFERENCE
from tokenmill.engine.tokenizers.engines import engine_module, engine_names

_PROBE_VERSION = 4


class Verdict(Struct, kw_only=True):
    refusal: str | None = None
    """Why the engine may not run this tokenizer at all."""
    pages: list[int] = []
    """The pages of 256 code points that have been probed."""
    characters: list[int] = []
    strings: list[str] = []
    """The code points and added tokens that must go to the reference."""


class Admission:
    """One engine on one tokenizer."""

    def __init__(self, folder: Path, fingerprint: str, engine: str) -> None:
        self._folder, self._engine, self._cache = folder, engine, TokenizerCache(folder.parent)
        self._key = key_of(fingerprint, engine, engine_module(engine).VERSION)

    def verdict(self, *, parse: bool) -> Verdict:
        name = self._verdict_name(parse)
        if verdict := self._cache.read(name, Verdict):
            return verdict
        with self._cache.lock(name):
            if verdict := self._cache.read(name, Verdict):
                return verdict
            try:
                verdict = self._probe(parse)
            except BaseException as error:
                if not is_engine_fault(error):
                    raise
                # Not kept, since the cause may lie with this machine.
                return Verdict(refusal=f"failed: {str(error).partition(chr(10))[0][:100]}")
            self._cache.write(name, verdict)
        return verdict

    def extend(self, pages: list[int], failed: list[int], *, parse: bool) -> None:
        """Keep the result for more pages. If two workers do so at once, one's pages are just probed again."""
        name = self._verdict_name(parse)
        if verdict := self._cache.read(name, Verdict):
            verdict.pages = sorted({*verdict.pages, *pages})
            verdict.characters = sorted({*verdict.characters, *failed})
            self._cache.write(name, verdict)

    def _verdict_name(self, parse: bool) -> str:
        return f"{key_of(self._key, _PROBE_VERSION, parse)}.verdict"

    def _probe(self, parse: bool) -> Verdict:
        from tokenmill.engine.tokenizers.guards.probe import probe
        from tokenmill.engine.tokenizers.loaded import engine_in, engine_lock, reference_in

        engine = engine_in(self._folder, parse, self._engine)
        if engine is None:
            return Verdict(refusal="does not run this kind of tokenizer")
        with engine_lock:
            return probe(engine, reference_in(self._folder, parse), TokenizerInfo.read(self._folder))

    @property
    def banned(self) -> bool:
        return bool(self._cache.read(f"{self._key}.ban", bool))

    def ban(self, *, for_user: bool) -> None:
        self._cache.write(f"{self._key}.ban", True, for_user=for_user)


def is_engine_fault(error: BaseException) -> bool:
    """Whether an error tells of the engine, not of the machine or the input. Rust's panics are no Exception."""
    if isinstance(error, MemoryError | OSError | ImportError | TokenmillError):
        return False
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def admit(folder: Path, fingerprint: str, *, parse: bool) -> tuple[str, list[str]]:
    """The best engine that has passed the probe and never failed an audit, and notes for the summary."""
    notes, refusals = [], []
    for name in engine_names():
        admission = Admission(folder, fingerprint, name)
        if admission.banned:
            notes.append(f"The {name} engine failed an audit with this tokenizer, so none of its ids are used.")
        elif refusal := admission.verdict(parse=parse).refusal:
            refusals.append(f"{name} {refusal}")
        else:
            return name, notes
    reasons = f" ({'; '.join(refusals)})" if refusals else ""
    return REFERENCE, [*notes, f"No fast engine passed for this tokenizer{reasons}, so it runs on the reference."]
