"""Saves what AutoTokenizer loads. It runs as a short-lived process, so that workers never hold transformers."""

import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.engine.core.errors import Blocked, TokenmillError, TransientError
from tokenmill.engine.tokenizers.card import ROLES, TokenizerInfo

_SAMPLE = "In 2024, 1234567 naïve cafés  didn't\tpay $3.50...\n\n  - ǅ ﬁ 中文 Привет 😀 x\r\n"
_NETWORK_TROUBLE = re.compile(r"connect|timed out|\b(429|50[0234])\b", re.IGNORECASE)
_HUB_FAULT = 75
"""The exit status of a child that has printed one."""
# These describe the machine or the call, not the tokenizer.
_LOCAL_KEYS = ("is_local", "local_files_only", "name_or_path", "_commit_hash", "revision")


def save_auto_tokenizer(name: str, folder: Path, *, trust: bool, commit: str = "", online: bool = False) -> None:
    from tokenmill.engine.core.retries import with_retries

    with_retries(lambda: _run_child(name, folder, trust, commit, online))


def _run_child(name: str, folder: Path, trust: bool, commit: str, online: bool) -> None:
    from tokenmill.engine.core.retries import Interrupted

    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    environment |= {"TRANSFORMERS_VERBOSITY": "error", "PYTHONHASHSEED": "0"}
    environment["HF_HUB_DISABLE_XET"] = "1"  # These files are too small to gain from it, and it has faults of its own.
    if not online:
        environment["HF_HUB_OFFLINE"] = "1"
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([name, str(folder), trust, commit]),
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if child.returncode == 0:
        return
    if child.returncode == _HUB_FAULT:
        message, passing, retry_after = json.loads(child.stdout.splitlines()[-1])
        raise Interrupted(message, retry_after) if passing else Blocked(message)
    cause = (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1][:400]
    if "trust_remote_code" in child.stderr and not trust:
        raise TokenmillError(f"The tokenizer {name} runs its own code. If you trust it, add --trust-remote-code.")
    if online and _NETWORK_TROUBLE.search(cause):
        raise TransientError(f"Fetching the tokenizer {name} failed: {cause}")
    raise TokenmillError(f"AutoTokenizer cannot load {name}: {cause} Check --tokenizer.")


def _save(name: str, folder: Path, trust: bool, commit: str) -> None:
    from huggingface_hub import is_offline_mode
    from transformers import AutoTokenizer

    from tokenmill.engine.storage.hub_access import raising_hidden_faults
    from tokenmill.engine.tokenizers.references import fast

    options = {"revision": commit} if commit else {}
    with raising_hidden_faults(f"--tokenizer {name}") if commit and not is_offline_mode() else nullcontext():
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust, **options)
    vocab = tokenizer.get_vocab()
    controls = {token: vocab[token] for token in tokenizer.all_special_tokens if token in vocab}
    controls |= {added.content: token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    if len(vocab) <= len(controls) + 1:
        raise ValueError("it has no vocabulary, only special tokens.")
    tokenizer.save_pretrained(folder)
    _forget_the_machine(folder / "tokenizer_config.json")

    notes: tuple[str, ...] = ()
    prefix, suffix = _surroundings(tokenizer)
    if is_backend := _is_only_its_backend(tokenizer, "".join(list(controls)[:8])):
        spec = fast.spec_of(tokenizer.backend_tokenizer)
        (folder / "tokenizer.json").write_bytes(msgspec.json.encode(spec))
        controls = {added["content"]: added["id"] for added in spec["added_tokens"] if added["special"]}
        if _differs_from_its_file(spec, name, commit):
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


def _surroundings(tokenizer: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    whole, bare = tokenizer.encode(_SAMPLE), tokenizer.encode(_SAMPLE, add_special_tokens=False)
    for start in range(len(whole) - len(bare) + 1):
        if whole[start : start + len(bare)] == bare:
            return tuple(whole[:start]), tuple(whole[start + len(bare) :])
    raise ValueError("it puts special tokens inside a text, not only around it.")


def _is_only_its_backend(tokenizer: Any, controls: str) -> bool:
    """Some classes change the text in Python before their backend sees it."""
    from tokenmill.engine.tokenizers.references import fast

    backend = getattr(tokenizer, "backend_tokenizer", None)
    text = _SAMPLE + controls
    return (
        backend is not None
        and not tokenizer.split_special_tokens
        and tokenizer.encode(text, add_special_tokens=False) == fast.bare_ids(backend, text)
    )


def _differs_from_its_file(spec: dict[str, Any], name: str, commit: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    from tokenmill.engine.tokenizers.references import fast

    path = try_to_load_from_cache(name, "tokenizer.json", revision=commit) if commit else f"{name}/tokenizer.json"
    if not isinstance(path, str) or not Path(path).is_file():
        return False
    own = msgspec.json.decode(Path(path).read_bytes())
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
        sys.exit(_HUB_FAULT)
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or repr(error))
    # Tearing down a large vocabulary takes a noticeable moment.
    os._exit(0)
