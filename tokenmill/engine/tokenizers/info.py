"""The file in a tokenizer's folder that says how to load it, and which ids are special."""

from pathlib import Path
from typing import Literal

import msgspec

from tokenmill.engine.core.errors import TokenmillError

INFO_FILE = "tokenmill.json"
INFO_VERSION = 1
ROLES = ("bos", "eos", "pad", "unk", "cls", "sep", "mask")

Kind = Literal["backend", "json", "slow", "sentencepiece", "bytes"]


class TokenizerInfo(msgspec.Struct, kw_only=True, frozen=True, eq=False):
    version: int = INFO_VERSION
    kind: Kind
    """backend: what AutoTokenizer built, as tokenizer.json. json: a tokenizer.json as `tokenizers` reads it.
    slow: one that only transformers can run."""
    vocab_size: int
    highest_id: int
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    controls: dict[str, int] = {}
    """The special tokens."""
    roles: dict[str, int] = {}
    remote_code: bool = False
    notes: tuple[str, ...] = ()
    asks_for_bos: Literal[True] | msgspec.UnsetType = msgspec.UNSET
    """Its config says `add_bos_token`, yet `prefix` is empty. Unset is not written, which keeps folders' hashes."""

    @classmethod
    def read(cls, folder: Path) -> "TokenizerInfo":
        try:
            info = msgspec.json.decode((folder / INFO_FILE).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            info = None
        if info is None or info.version != INFO_VERSION:
            raise TokenmillError(f"{folder / INFO_FILE} is missing, damaged or from another version. Build again.")
        return info

    def write(self, folder: Path) -> None:
        (folder / INFO_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self, order="deterministic")) + b"\n")
