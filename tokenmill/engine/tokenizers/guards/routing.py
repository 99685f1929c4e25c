"""Gives an engine only what the probe has proven, and the reference the rest."""

from pathlib import Path

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged, lengths_of, offsets_of
from tokenmill.engine.tokenizers.engines import Engine
from tokenmill.engine.tokenizers.guards.admission import Admission
from tokenmill.engine.tokenizers.guards.probe import failing_characters
from tokenmill.engine.tokenizers.guards.scan import GRAIN, Findings, Scanner
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.loaded import engine_in, keep_loaded, reference_in
from tokenmill.engine.tokenizers.parts import encode_in_parts, encode_on_reference
from tokenmill.engine.tokenizers.references import Reference

_BATCH = 3 << 20


@keep_loaded
def router_for(folder: Path, fingerprint: str, name: str, parse: bool) -> "Router | None":
    """None if the engine was admitted for the other mode, and fails in this one."""
    admission = Admission(folder, fingerprint, name, parse)
    verdict = admission.verdict()
    if verdict.refusal or (engine := engine_in(folder, parse, name)) is None:
        return None
    scanner = Scanner(TokenizerInfo.read(folder).controls, verdict.strings)
    scanner.record(verdict.pages, verdict.characters)
    return Router(engine, reference_in(folder, parse), scanner, admission)


class Router:
    def __init__(self, engine: Engine, reference: Reference, scanner: Scanner, admission: Admission) -> None:
        self._engine, self._reference, self._scanner, self._admission = engine, reference, scanner, admission

    def encode(self, texts: list[bytes], lengths: Array) -> tuple[Ragged, Findings]:
        findings = self._scan(texts, lengths)
        if len(findings.doubts) and lengths.max() > _BATCH:
            # Routing copies the text and its ids several times, so a long one goes in parts.
            return encode_in_parts(self._scan_and_route, texts, lengths, self._reference, _BATCH), findings
        return self._route(texts, lengths, findings), findings

    def _scan_and_route(self, texts: list[bytes]) -> Ragged:
        lengths = lengths_of(texts)
        return self._route(texts, lengths, self._scan(texts, lengths))

    def _route(self, texts: list[bytes], lengths: Array, findings: Findings) -> Ragged:
        if not len(findings.doubts):
            return self._on_engine(texts, lengths)
        positions: dict[int, list[int]] = {}
        for index, position in findings.doubts.tolist():
            positions.setdefault(index, []).append(position)
        # Only the words around a doubt need the reference.
        cut = {index: self._cut(texts[index], found) for index, found in positions.items()}
        parts = [part for text_parts in cut.values() for part in text_parts]
        doubted = np.unique(self._scan(parts, lengths_of(parts)).doubts[:, 0])
        slow = encode_on_reference(self._reference, [parts[index] for index in doubted.tolist()])
        trusted = texts + parts
        for index in [*cut, *(doubted + len(texts)).tolist()]:
            trusted[index] = b""
        ids = self._on_engine(trusted, lengths_of(trusted))
        middle = ids.offsets[len(texts)]
        of_texts = Ragged(ids.values[:middle], ids.offsets[: len(texts) + 1])
        of_parts = Ragged(ids.values[middle:], ids.offsets[len(texts) :] - middle).replaced(doubted, slow)
        rejoined = Ragged(of_parts.values, of_parts.offsets[offsets_of(lengths_of(list(cut.values())))])
        return of_texts.replaced(np.array(list(cut)), rejoined)

    def _on_engine(self, texts: list[bytes], lengths: Array) -> Ragged:
        return encode_in_parts(self._engine.encode, texts, lengths, self._reference, _BATCH)

    def _scan(self, texts: list[bytes], lengths: Array) -> Findings:
        findings = self._scanner.scan(texts, lengths)
        if pages := findings.untested_pages:
            failed = failing_characters(self._engine, self._reference, pages)
            self._scanner.record(pages, failed)
            self._admission.extend(pages, failed)
            return self._scanner.scan(texts, lengths)
        return findings

    def _cut(self, text: bytes, positions: list[int]) -> list[bytes]:
        if self._reference.seams is None or len(text) < 4 * GRAIN:
            return [text]
        doubted = set(positions)
        before = {position - GRAIN // 2 for position in positions if position - GRAIN not in doubted}
        after = {position + GRAIN for position in positions if position + GRAIN not in doubted}
        return list(self._reference.seams.cut(text, sorted(before | after)))
