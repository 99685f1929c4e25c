"""What the probe and the audit have found about an engine on a tokenizer, kept between builds."""

from pathlib import Path

from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.tokenizer import REFERENCE
from tokenmill.engine.tokenizers.cache import TokenizerCache
from tokenmill.engine.tokenizers.engines import engine_module, engine_names
from tokenmill.engine.tokenizers.guards import Verdict
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loaded import engine_in, engine_lock, reference_in

_PROBE_VERSION = 4


class Admission:
    """The verdict on one engine with one tokenizer in one mode, and its ban in both."""

    def __init__(self, folder: Path, fingerprint: str, engine: str, parse: bool) -> None:
        self._folder, self._engine, self._parse, self._cache = folder, engine, parse, TokenizerCache(folder.parent)
        key = key_of(fingerprint, engine, engine_module(engine).VERSION)
        self._verdict_name, self._ban_name = f"{key_of(key, _PROBE_VERSION, parse)}.verdict", f"{key}.ban"

    def verdict(self) -> Verdict:
        if verdict := self._cache.read(self._verdict_name, Verdict):
            return verdict
        with self._cache.lock(self._verdict_name):
            if verdict := self._cache.read(self._verdict_name, Verdict):
                return verdict
            try:
                verdict = self._probe()
            except BaseException as error:
                if not is_engine_fault(error):
                    raise
                # Not kept, since the cause may lie with this machine.
                return Verdict(refusal=f"failed: {str(error).partition(chr(10))[0][:100]}")
            self._cache.write(self._verdict_name, verdict)
        return verdict

    def extend(self, pages: list[int], failed: list[int]) -> None:
        """Keep the result for more pages. If two workers do so at once, one's pages are just probed again."""
        if verdict := self._cache.read(self._verdict_name, Verdict):
            verdict.pages = sorted({*verdict.pages, *pages})
            verdict.characters = sorted({*verdict.characters, *failed})
            self._cache.write(self._verdict_name, verdict)

    @property
    def banned(self) -> bool:
        return bool(self._cache.read(self._ban_name, bool))

    def ban(self, *, for_user: bool) -> None:
        self._cache.write(self._ban_name, True, for_user=for_user)

    def _probe(self) -> Verdict:
        from tokenmill.engine.tokenizers.guards.probe import probe  # Loads Numba.

        engine = engine_in(self._folder, self._parse, self._engine)
        if engine is None:
            return Verdict(refusal="does not run this kind of tokenizer")
        with engine_lock:
            return probe(engine, reference_in(self._folder, self._parse), TokenizerInfo.read(self._folder))


def is_engine_fault(error: BaseException) -> bool:
    """Whether an error tells of the engine, not of the machine or the input. Rust's panics are no Exception."""
    if isinstance(error, MemoryError | OSError | ImportError | TokenmillError):
        return False
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"


def admit(folder: Path, fingerprint: str, *, parse: bool) -> tuple[str, list[str]]:
    """The best engine that has passed the probe and never failed an audit, and notes for the summary."""
    notes, refusals = [], []
    for name in engine_names():
        admission = Admission(folder, fingerprint, name, parse)
        if admission.banned:
            notes.append(f"The {name} engine failed an audit with this tokenizer, so none of its ids are used.")
        elif refusal := admission.verdict().refusal:
            refusals.append(f"{name} {refusal}")
        else:
            return name, notes
    reasons = f" ({'; '.join(refusals)})" if refusals else ""
    return REFERENCE, [*notes, f"No fast engine passed for this tokenizer{reasons}, so it runs on the reference."]
