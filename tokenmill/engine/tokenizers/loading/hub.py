"""Which revision of a Hub tokenizer to use, asked briefly and seldom."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from tokenmill.engine.core.errors import TokenmillError, TransientError
from tokenmill.engine.core.files import key_of
from tokenmill.engine.core.retries import with_retries
from tokenmill.engine.storage.hub_access import fault_in
from tokenmill.engine.tokenizers.cache import TokenizerCache

_TRUSTED_SECONDS = 600
_TIMEOUT_WITH_COPY, _TIMEOUT_WITHOUT = 3, 20
_FILES = ("tokenizer_config.json", "config.json", "tokenizer.json")


class Revision(Struct):
    commit: str
    asked_at: float
    endpoint: str
    """A hash, since an address may hold a password."""
    online: bool


def revision_of(name: str, cache: TokenizerCache) -> Revision:
    """The newest revision, or the one already fetched if the Hub is out of reach."""
    record = f"{key_of(name)}.revision"
    endpoint = key_of(os.environ.get("HF_ENDPOINT"))
    known = cache.read(record, Revision)
    if known and known.endpoint == endpoint and 0 <= time.time() - known.asked_at < _TRUSTED_SECONDS:
        return known
    revision = with_retries(lambda: _ask(name, known, endpoint))
    cache.write(record, revision)
    return revision


def _ask(name: str, known: Revision | None, endpoint: str) -> Revision:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        fetched = known.commit if known else _cached_commit(name)
        newest = _newest_commit(name, _TIMEOUT_WITH_COPY if fetched else _TIMEOUT_WITHOUT)
    except errors.HFValidationError:
        raise TokenmillError(f"--tokenizer {name} is not a file, a folder or a Hub id. Check the path.") from None
    except Exception as error:  # The HTTP client's errors share no base with the Hub's.
        response = getattr(error, "response", None)
        status = getattr(response, "status_code", None)
        if fetched:
            # A limit may have cut the last download short, so files that are not here must still be asked for.
            return Revision(fetched, time.time(), endpoint, online=status in (402, 429))
        if status in (401, 403, 404):
            raise TokenmillError(
                f"--tokenizer {name} is not a file or folder, and the Hub gives no such tokenizer (HTTP {status}). "
                "Check the spelling; for a private or gated one, run `hf auth login`."
            ) from None
        if status:
            unknown = TransientError(f"The Hub answered HTTP {status} for the tokenizer {name}.")
            raise fault_in(f"--tokenizer {name}", response) or unknown from None
        cause = "HF_HUB_OFFLINE is set" if hub.is_offline_mode() else "the Hub is out of reach"
        raise TokenmillError(
            f"--tokenizer {name} is not a file or folder, has not been fetched, and {cause}. "
            "Run `tokenmill download` with the same arguments where there is a network, or give a folder."
        ) from None
    return Revision(newest, time.time(), endpoint, online=True)


def _cached_commit(name: str) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    paths = (try_to_load_from_cache(name, file) for file in _FILES)
    return next((Path(path).parent.name for path in paths if isinstance(path, str)), None)


def _newest_commit(name: str, timeout: float) -> str:
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    for file in _FILES[:-1]:
        with suppress(errors.EntryNotFoundError):
            return get_hf_file_metadata(hf_hub_url(name, file), timeout=timeout).commit_hash or "main"
    return get_hf_file_metadata(hf_hub_url(name, _FILES[-1]), timeout=timeout).commit_hash or "main"
