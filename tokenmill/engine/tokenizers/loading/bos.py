"""A BOS that a tokenizer's config asks for. transformers 5 ignores that key beside a tokenizer.json, and drops it."""

import json
from pathlib import Path

from msgspec import structs

from tokenmill.engine.tokenizers.card import TokenizerInfo

CONFIG = "tokenizer_config.json"


def record_wanted_bos(published: Path, folder: Path) -> None:
    """Note in a saved tokenizer's folder what the config that was `published` with it asks for."""
    info = TokenizerInfo.read(folder)
    if info.prefix or "bos" not in info.roles or not published.is_file():
        return
    if json.loads(published.read_bytes()).get("add_bos_token") is True:
        structs.replace(info, asks_for_bos=True).write(folder)
        # The folder is published with the data, and may be given as --tokenizer.
        settings = json.loads((folder / CONFIG).read_bytes()) | {"add_bos_token": True}
        (folder / CONFIG).write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n")
