"""Gives an engine only what the probe has proven, and the reference the rest."""

from collections.abc import Callable

import numpy as np

from tokenmill.engine.core.arrays import Array, Ragged
from tokenmill.engine.tokenizers.contract import Encoded
from tokenmill.engine.tokenizers.engines import Engine
from tokenmill.engine.tokenizers.guards.admission import Verdict
from tokenmill.engine.tokenizers.guards.probe import failing_characters
from tokenmill.engine.tokenizers.guards.scan import GRAIN, Findings, Scanner
from tokenmill.engine.tokenizers.parts import encode_in_parts, encode_on_reference, lengths_of, rejoined, replaced
from tokenmill.engine.tokenizers.references import Reference

_BATCH = 3 << 20


class Router:
    def __init__(
        self,
        engine: Engine,
        reference: Reference,
        verdict: Verdict,
        controls: list[str],
        keep: Callable[[list[int], list[int]], None],
    ) -> None:
        """`keep` is told of each further page that is probed, and of the characters that fail."""
        self._engine, self._reference, self._keep = engine, reference, keep
        self._scanner = Scanner(controls, verdict.strings)
        self._scanner.record(verdict.pages, verdict.characters)

    def encode(self, texts: list[bytes], lengths: Array) -> tuple[Encoded, int]:
        """The ids, and the number of texts that went to the reference in whole or in part."""
        findings = self._scan(texts, lengths)
        if len(findings.doubts) and lengths.max() > _BATCH:
            # Routing copies the text and its ids several times, so a long one goes in parts.
            ids = encode_in_parts(self._scan_and_route, texts, lengths, self._reference, _BATCH)
        else:
            ids = self._route(texts, lengths, findings)
        return Encoded(ids, findings.has_control), len(np.unique(findings.doubts[:, 0]))

    def _scan_and_route(self, texts: list[bytes]) -> Ragged:
        lengths = lengths_of(texts)
        return self._route(texts, lengths, self._scan(texts, lengths))

    def _route(self, texts: list[bytes], lengths: Array, findings: Findings) -> Ragged:
        if not len(findings.doubts):
            return self._on_engine(texts, lengths)
        places: dict[int, list[int]] = {}
        for index, place in findings.doubts.tolist():
            places.setdefault(index, []).append(place)
        # Only the words around a doubt need the reference.
        cut = {index: self._cut(texts[index], found) for index, found in places.items()}
        parts = [part for each in cut.values() for part in each]
        doubted = np.unique(self._scan(parts, lengths_of(parts)).doubts[:, 0])
        slow = encode_on_reference(self._reference, [parts[index] for index in doubted.tolist()])
        trusted = texts + parts
        for index in [*cut, *(doubted + len(texts)).tolist()]:
            trusted[index] = b""
        ids = self._on_engine(trusted, lengths_of(trusted))
        middle = ids.offsets[len(texts)]
        of_texts = Ragged(ids.values[:middle], ids.offsets[: len(texts) + 1])
        of_parts = replaced(Ragged(ids.values[middle:], ids.offsets[len(texts) :] - middle), doubted, slow)
        return replaced(of_texts, np.array(list(cut)), rejoined(of_parts, list(cut.values())))

    def _on_engine(self, texts: list[bytes], lengths: Array) -> Ragged:
        return encode_in_parts(self._engine.encode, texts, lengths, self._reference, _BATCH)

    def _scan(self, texts: list[bytes], lengths: Array) -> Findings:
        findings = self._scanner.scan(texts, lengths)
        if pages := findings.untested_pages:
            failed = failing_characters(self._engine, self._reference, pages)
            self._scanner.record(pages, failed)
            self._keep(pages, failed)
            return self._scanner.scan(texts, lengths)
        return findings

    def _cut(self, text: bytes, places: list[int]) -> list[bytes]:
        if self._reference.seams is None or len(text) < 4 * GRAIN:
            return [text]
        doubted = set(places)
        before = {place - GRAIN // 2 for place in places if place - GRAIN not in doubted}
        after = {place + GRAIN for place in places if place + GRAIN not in doubted}
        return list(self._reference.seams.cut(text, sorted(before | after)))
