"""Encodes one shard's texts: on the admitted engine under its guards, or else on the reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array, release_spare_memory
from tokenmill.engine.core.errors import StaleStateError
from tokenmill.engine.core.tokenizer import Tokenizer
from tokenmill.engine.tokenizers.card import TokenizerInfo
from tokenmill.engine.tokenizers.contract import REFERENCE, Encoded
from tokenmill.engine.tokenizers.guards.admission import Admission, is_engine_fault
from tokenmill.engine.tokenizers.guards.audit import Audit, Mismatch
from tokenmill.engine.tokenizers.guards.routing import Router
from tokenmill.engine.tokenizers.guards.scan import Scanner
from tokenmill.engine.tokenizers.loaded import engine_in, engine_lock, kept, reference_in
from tokenmill.engine.tokenizers.parts import encode_on_reference, lengths_of, too_long
from tokenmill.engine.tokenizers.variation import Dropout, right_to_left

_HUGE_TEXT = 16 << 20


@kept
def _router(folder: Path, parse: bool, fingerprint: str, name: str) -> Router | None:
    """None if the engine was admitted for the other mode, and fails in this one."""
    admission = Admission(folder, fingerprint, name)
    verdict = admission.verdict(parse=parse)
    if verdict.refusal or (engine := engine_in(folder, parse, name)) is None:
        return None
    controls = list(TokenizerInfo.read(folder).controls)
    return Router(engine, reference_in(folder, parse), verdict, controls, partial(admission.extend, parse=parse))


@kept
def _scanner(folder: Path) -> Scanner | None:
    controls = TokenizerInfo.read(folder).controls
    return Scanner(controls, proven=True) if controls else None


@kept
def _dropout(folder: Path, parse: bool) -> Dropout:
    return Dropout(reference_in(folder, parse))


class ShardEncoder:
    def __init__(self, tokenizer: Tokenizer, *, parse: bool, seed: str, share: float) -> None:
        self._tokenizer, self._folder, self._parse = tokenizer, Path(tokenizer.folder), parse
        self._reference = reference_in(self._folder, parse)
        self._router = None
        if tokenizer.engine != REFERENCE:
            self._admission = Admission(self._folder, tokenizer.fingerprint, tokenizer.engine)
            if self._admission.banned:
                raise self._start_over()
            self._router = _router(self._folder, parse, tokenizer.fingerprint, tokenizer.engine)
        self._audit = Audit(self._reference, self._encode_again, seed, share)
        self.routed = 0

    @property
    def audited(self) -> int:
        return self._audit.count

    def encode(self, texts: list[bytes], held_out: Array | None = None) -> Encoded:
        lengths = lengths_of(texts)
        if bad := too_long(texts, lengths, self._reference):
            texts = [b"" if index in bad else text for index, text in enumerate(texts)]
            lengths = lengths_of(texts)
        if lengths.max(initial=0) > _HUGE_TEXT:
            release_spare_memory()
        if self._router is None:
            scanner = _scanner(self._folder)
            held = scanner.scan(texts, lengths).has_control if scanner else np.zeros(len(texts), np.bool_)
            encoded = Encoded(encode_on_reference(self._reference, texts), held)
        else:
            with engine_lock, self._banning():
                encoded, routed = self._router.encode(texts, lengths)
                self._audit.observe(texts, lengths, encoded.ids)
            self.routed += routed
        ids, tokenizer = encoded.ids, self._tokenizer
        if tokenizer.dropout:
            dropout = _dropout(self._folder, self._parse)
            ids = dropout.apply(ids, texts, tokenizer.dropout, tokenizer.dropout_seed, held_out)
        return Encoded(right_to_left(ids) if tokenizer.right_to_left else ids, encoded.has_control, bad)

    def finish(self) -> None:
        if self._router is not None:
            with self._banning():
                self._audit.finish()

    def _encode_again(self, text: bytes) -> Array:
        assert self._router is not None
        return self._router.encode([text], lengths_of([text]))[0].ids.values

    @contextmanager
    def _banning(self) -> Iterator[None]:
        """A crash bans an engine too, but only in this build's cache, since the machine may be at fault."""
        try:
            yield
        except BaseException as error:
            if not is_engine_fault(error):
                raise
            self._admission.ban(for_user=isinstance(error, Mismatch))
            raise self._start_over() from error

    def _start_over(self) -> StaleStateError:
        return StaleStateError(
            f"The {self._tokenizer.engine} engine failed an audit. Its work is done again without it."
        )
