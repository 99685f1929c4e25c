"""SentencePiece .model files."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from tokenmill.engine.core.arrays import Ragged
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.references.bytes import join_characters
from tokenmill.engine.tokenizers.seams import Seams, seams_of_sentencepiece

MODEL = "tokenizer.model"


def describe(model: bytes, *, legacy: bool) -> TokenizerInfo:
    processor = SentencePieceProcessor(model_proto=model)
    size = processor.get_piece_size()
    controls = {
        processor.id_to_piece(token): token
        for token in range(size)
        if processor.is_control(token) or processor.is_unknown(token)
    }
    roles = {role: getattr(processor, f"{role}_id")() for role in ("unk", "pad", "bos", "eos")}
    for role in ("pad", "bos", "eos"):
        if legacy and roles[role] < 0:
            token = processor.piece_to_id(f"<{role}>")
            if processor.is_unknown(token):
                token, size = size, size + 1
            roles[role] = controls[f"<{role}>"] = token
    roles = {role: token for role, token in roles.items() if token >= 0}
    return TokenizerInfo(kind="sentencepiece", vocab_size=size, highest_id=size - 1, controls=controls, roles=roles)


class SentencePieceReference:
    longest = 8 << 20

    def __init__(self, folder: Path, info: TokenizerInfo, parse: bool) -> None:
        self._model = (folder / MODEL).read_bytes()
        self._processor = SentencePieceProcessor(model_proto=self._model)
        size = self._processor.get_piece_size()
        self._appended = {piece: token for piece, token in info.controls.items() if token >= size}
        self.parsed = self._appended if parse else {}
        """The library never reads a control string as its id. Legacy mode does, for those that it appended."""

    @cached_property
    def proto(self) -> Any:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        return ModelProto.FromString(self._model)

    @property
    def is_bpe(self) -> bool:
        return self.proto.trainer_spec.model_type == self.proto.trainer_spec.BPE

    @cached_property
    def word_seams(self) -> Seams | None:
        seams = seams_of_sentencepiece(self.proto)
        if seams and self.parsed:
            return Seams(seams.kind, seams.not_after | {">"}, frozenset("<"))
        return seams

    @property
    def seams(self) -> Seams | None:
        # Unigram adds up scores along the whole text in single precision, so the start can decide a later tie.
        return self.word_seams if self.is_bpe else None

    def encode(self, texts: list[bytes]) -> Ragged:
        if self.parsed:
            return Ragged.from_lists([self._encode_parsing(text.decode()) for text in texts])
        return Ragged.from_lists(self._processor.encode(texts, num_threads=1) if texts else [])

    def _encode_parsing(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in re.split(f"({'|'.join(self.parsed)})", text):
            ids += [self.parsed[part]] if part in self.parsed else self._processor.encode(part)
        return ids

    def normalize(self, text: str) -> str:
        return self._processor.normalize(text)

    def id_of(self, token: str) -> int | None:
        found = self._processor.piece_to_id(token)
        return found if self._processor.id_to_piece(found) == token else self._appended.get(token)

    def pieces(self, ids: list[int]) -> list[str]:
        appended = {token: piece for piece, token in self._appended.items()}
        return join_characters([appended[t].encode() if t in appended else self._spelling(t) for t in ids])

    def _spelling(self, token: int) -> bytes:
        piece = self._processor.id_to_piece(token)
        return bytes.fromhex(piece[3:5]) if self._processor.is_byte(token) else piece.replace("▁", " ").encode()


load = SentencePieceReference
