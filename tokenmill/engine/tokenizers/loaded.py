"""What a worker keeps loaded between shards. Two of each serve both sides of a pair, or both modes."""

import functools
import threading
from pathlib import Path

from tokenmill.engine.tokenizers.engines import Engine, engine_module
from tokenmill.engine.tokenizers.info import TokenizerInfo
from tokenmill.engine.tokenizers.references import Reference, load_reference

# A folder is named for its content, so what was loaded from it never goes stale.
keep_loaded = functools.lru_cache(2)

# An engine's tables serve one thread at a time. Workers have only one, unless a cluster gives them more.
engine_lock = threading.Lock()


@keep_loaded
def reference_in(folder: Path, parse: bool) -> Reference:
    return load_reference(folder, TokenizerInfo.read(folder), parse=parse)


@keep_loaded
def engine_in(folder: Path, parse: bool, name: str) -> Engine | None:
    return engine_module(name).load(reference_in(folder, parse))
