"""Encodes one shard's texts: on the admitted engine under its guards, or else on the reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, lengths_of, release_spare_memory
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.tokenizer import REFERENCE, Tokenizer
from tokenmill.engine.tokenizers.guards.admission import Admission, is_engine_fault
from tokenmill.engine.tokenizers.guards.audit import Audit, Mismatch
from tokenmill.engine.tokenizers.loaded import engine_lock, reference_in
from tokenmill.engine.tokenizers.parts import encode_on_reference, too_long

_HUGE_TEXT = 16 << 20


@dataclass(frozen=True)
class Encoded:
    ids: Ragged
    """uint32, without the tokenizer's prefix and suffix."""
    has_control: Array
    """Whether each text holds a control string."""
    bad: dict[int, str]
    """What is wrong with each text that cannot be encoded. These have no ids, so every caller must look."""


class Encoder:
    """Audits a seeded sample of what it encodes. A mismatch bans the engine and raises StaleStateError."""

    def __init__(self, tokenizer: Tokenizer, *, parse: bool, seed: str = "", share: float = 1) -> None:
        """It will see at most `share` of the build's input. With `parse`, control strings become their ids."""
        # These load Numba, which the flow's process has no use for.
        from tokenmill.engine.tokenizers.dropout import dropout_for
        from tokenmill.engine.tokenizers.guards.routing import router_for
        from tokenmill.engine.tokenizers.guards.scan import control_scanner

        folder = Path(tokenizer.folder)
        self.tokenizer, self.reference, self._router = tokenizer, reference_in(folder, parse), None
        if tokenizer.engine != REFERENCE:
            self._admission = Admission(folder, tokenizer.fingerprint, tokenizer.engine, parse)
            if self._admission.banned:
                raise self._failed_audit()
            self._router = router_for(folder, tokenizer.fingerprint, tokenizer.engine, parse)
        self._scanner = None if self._router else control_scanner(folder)
        self._dropout = dropout_for(folder, parse) if tokenizer.dropout else None
        self.audit = Audit(self.reference, self._encode_again, seed, share)
        self.routed = 0
        """Texts that went to the reference, in whole or in part, although there is a fast engine."""

    def encode(self, texts: list[bytes], held_out: Array | None = None) -> Encoded:
        """Encode valid UTF-8. The texts that `held_out` marks get no dropout."""
        lengths = lengths_of(texts)
        if bad := too_long(texts, lengths, self.reference):
            texts = [b"" if index in bad else text for index, text in enumerate(texts)]
            lengths = lengths_of(texts)
        if lengths.max(initial=0) > _HUGE_TEXT:
            release_spare_memory()
        if self._router is None:
            scanner = self._scanner
            has_control = scanner.scan(texts, lengths).has_control if scanner else np.zeros(len(texts), np.bool_)
            ids = encode_on_reference(self.reference, texts)
        else:
            with engine_lock, self._ban_on_failure():
                ids, findings = self._router.encode(texts, lengths)
                self.audit.observe(texts, lengths, ids)
            has_control = findings.has_control
            self.routed += len(np.unique(findings.doubts[:, 0]))
        if self._dropout:
            ids = self._dropout.apply(ids, texts, self.tokenizer.dropout, self.tokenizer.dropout_seed, held_out)
        return Encoded(_right_to_left(ids) if self.tokenizer.right_to_left else ids, has_control, bad)

    def finish(self) -> None:
        """Complete the audit. The ids may be stored only after this."""
        if self._router is not None:
            with self._ban_on_failure():
                self.audit.finish()

    def _encode_again(self, text: bytes) -> Array:
        assert self._router is not None
        return self._router.encode([text], lengths_of([text]))[0].values

    @contextmanager
    def _ban_on_failure(self) -> Iterator[None]:
        """A crash bans an engine too, but only in this build's cache, since the machine may be at fault."""
        try:
            yield
        except BaseException as error:
            if not is_engine_fault(error):
                raise
            self._admission.ban(for_user=isinstance(error, Mismatch))
            raise self._failed_audit() from error

    def _failed_audit(self) -> StaleStateError:
        engine = self.tokenizer.engine
        return StaleStateError(f"The {engine} engine failed an audit. Its work is done again without it.")


def _right_to_left(ids: Ragged) -> Ragged:
    mirror = np.repeat(ids.offsets[:-1] + ids.offsets[1:] - 1, ids.lengths)
    return Ragged(ids.values[mirror - np.arange(len(ids.values))], ids.offsets)
