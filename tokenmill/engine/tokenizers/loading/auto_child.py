"""The short-lived process that saves what AutoTokenizer loads."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub import is_offline_mode, try_to_load_from_cache

from tokenmill.engine.core.errors import Blocked, TransientError
from tokenmill.engine.storage.hub_access import raising_hidden_faults
from tokenmill.engine.tokenizers.info import ROLES, TokenizerInfo
from tokenmill.engine.tokenizers.loading.auto import HUB_FAULT
from tokenmill.engine.tokenizers.loading.files import CONFIG, record_wanted_bos
from tokenmill.engine.tokenizers.references import fast

_SAMPLE = "In 2024, 1234567 naïve cafés  didn't\tpay $3.50...\n\n  - ǅ ﬁ 中文 Привет 😀 x\r\n"
# These describe the machine or the call, not the tokenizer.
_LOCAL_KEYS = ("is_local", "local_files_only", "name_or_path", "_commit_hash", "revision")


def _save(name: str, folder: Path, trust: bool, commit: str) -> None:
    from transformers import AutoTokenizer

    options = {"revision": commit} if commit else {}
    with raising_hidden_faults(f"--tokenizer {name}") if commit and not is_offline_mode() else nullcontext():
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust, **options)
    vocab = tokenizer.get_vocab()
    controls = {token: vocab[token] for token in tokenizer.all_special_tokens if token in vocab}
    controls |= {added.content: token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    if len(vocab) <= len(controls) + 1:
        raise ValueError("it has no vocabulary, only special tokens.")
    tokenizer.save_pretrained(folder)
    _forget_the_machine(folder / CONFIG)

    notes: tuple[str, ...] = ()
    prefix, suffix = _surroundings(tokenizer)
    if is_backend := _is_only_its_backend(tokenizer, "".join(list(controls)[:8])):
        spec = fast.spec_of(tokenizer.backend_tokenizer)
        (folder / "tokenizer.json").write_bytes(msgspec.json.encode(spec))
        controls = {added["content"]: added["id"] for added in spec["added_tokens"] if added["special"]}
        if (own := _published(name, commit, "tokenizer.json")) and _differs_from_its_file(spec, own):
            notes = ("AutoTokenizer and this tokenizer's own tokenizer.json give different ids. These are "
                     "AutoTokenizer's; for the other, give that file as --tokenizer.",)  # fmt: skip
    elif AutoTokenizer.from_pretrained(folder, trust_remote_code=trust).encode(_SAMPLE) != tokenizer.encode(_SAMPLE):
        raise ValueError("it gives other ids once it has been saved.")
    roles = {role: getattr(tokenizer, f"{role}_token_id", None) for role in ROLES}
    TokenizerInfo(
        kind="backend" if is_backend else "slow",
        vocab_size=len(tokenizer),
        highest_id=max(*vocab.values(), *prefix, *suffix, 0),
        prefix=prefix,
        suffix=suffix,
        controls=controls,
        roles={role: token for role, token in roles.items() if token is not None},
        remote_code=trust and not is_backend,
        notes=notes,
    ).write(folder)
    if config := _published(name, commit, CONFIG):
        record_wanted_bos(config, folder)


def _published(name: str, commit: str, file: str) -> Path | None:
    """Where one of the tokenizer's own files lies, if it has it."""
    found = try_to_load_from_cache(name, file, revision=commit) if commit else f"{name}/{file}"
    return Path(found) if isinstance(found, str) and Path(found).is_file() else None


def _surroundings(tokenizer: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    whole, bare = tokenizer.encode(_SAMPLE), tokenizer.encode(_SAMPLE, add_special_tokens=False)
    for start in range(len(whole) - len(bare) + 1):
        if whole[start : start + len(bare)] == bare:
            return tuple(whole[:start]), tuple(whole[start + len(bare) :])
    raise ValueError("it puts special tokens inside a text, not only around it.")


def _is_only_its_backend(tokenizer: Any, controls: str) -> bool:
    """Some classes change the text in Python before their backend sees it."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    text = _SAMPLE + controls
    return (
        backend is not None
        and not tokenizer.split_special_tokens
        and tokenizer.encode(text, add_special_tokens=False) == fast.bare_ids(backend, text)
    )


def _differs_from_its_file(spec: dict[str, Any], path: Path) -> bool:
    own = msgspec.json.decode(path.read_bytes())
    return any(fast.words(own, text) != fast.words(spec, text) for text in (_SAMPLE, " a  b ", "a"))


def _forget_the_machine(path: Path) -> None:
    settings = json.loads(path.read_text("utf-8"))
    kept = {key: value for key, value in settings.items() if key not in _LOCAL_KEYS and not key.endswith("_file")}
    path.write_text(json.dumps(kept, indent=2, sort_keys=True, ensure_ascii=False) + "\n", "utf-8")


if __name__ == "__main__":
    _name, _folder, _trust, _commit = json.load(sys.stdin)
    if not _trust:
        # transformers would spend seconds and 0.5 GB on importing it, and no tokenizer of its own needs it.
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        _save(_name, Path(_folder), _trust, _commit)
    except (Blocked, TransientError) as fault:
        print(json.dumps([str(fault), isinstance(fault, TransientError), getattr(fault, "retry_after", None)]))
        sys.exit(HUB_FAULT)
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or repr(error))
    # Tearing down a large vocabulary takes a noticeable moment.
    os._exit(0)
