"""Which revision of a Hub tokenizer to use, asked briefly and seldom."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from tokenmill.engine.errors import PassingFault, TokenmillError
from tokenmill.engine.files import key_of
from tokenmill.engine.tokenizers.loading.shelf import Shelf

_TRUSTED_SECONDS = 600
_TIMEOUT_WITH_COPY, _TIMEOUT_WITHOUT = 3, 20
_FILES = ("tokenizer_config.json", "config.json", "tokenizer.json")


class Revision(Struct):
    commit: str
    asked_at: float
    endpoint: str
    """A hash, since an address may hold a password."""
    online: bool


def revision_of(name: str, shelf: Shelf) -> Revision:
    """The newest revision, or the one already fetched if the Hub is out of reach."""
    record = f"{key_of(name)}.revision"
    endpoint = key_of(os.environ.get("HF_ENDPOINT"))
    known = shelf.read(record, Revision)
    if known and known.endpoint == endpoint and 0 <= time.time() - known.asked_at < _TRUSTED_SECONDS:
        return known

    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        fetched = known.commit if known else _cached_commit(name)
        newest = _newest_commit(name, _TIMEOUT_WITH_COPY if fetched else _TIMEOUT_WITHOUT)
    except errors.HFValidationError:
        raise TokenmillError(f"--tokenizer {name} is not a file, a folder or a Hub id. Check the path.") from None
    except Exception as error:  # The HTTP client's errors share no base with the Hub's.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if fetched:
            revision = Revision(fetched, time.time(), endpoint, online=False)
        elif status in (401, 403, 404):
            raise TokenmillError(
                f"--tokenizer {name} is not a file or folder, and the Hub gives no such tokenizer (HTTP {status}). "
                "Check the spelling; for a private or gated one, run `hf auth login`."
            ) from None
        elif status:
            raise PassingFault(f"The Hub answered HTTP {status} for the tokenizer {name}.") from None
        else:
            cause = "HF_HUB_OFFLINE is set" if hub.is_offline_mode() else "the Hub is out of reach"
            raise TokenmillError(
                f"--tokenizer {name} is not a file or folder, has not been fetched, and {cause}. "
                "Run `tokenmill download` with the same arguments where there is a network, or give a folder."
            ) from None
    else:
        revision = Revision(newest, time.time(), endpoint, online=True)
    shelf.write(record, revision)
    return revision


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
