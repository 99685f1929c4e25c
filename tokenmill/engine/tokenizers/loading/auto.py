"""Saves what AutoTokenizer loads. A child process does the work, so that workers never hold transformers."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tokenmill.engine.core.errors import Blocked, TokenmillError, TransientError
from tokenmill.engine.core.retries import Interrupted, with_retries
from tokenmill.engine.tokenizers.loading.hub import Revision

_NETWORK_TROUBLE = re.compile(r"connect|timed out|\b(429|50[0234])\b", re.IGNORECASE)
HUB_FAULT = 75
"""The exit status of a child that has printed a fault of the Hub's as JSON."""


def save_auto_tokenizer(name: str, folder: Path, *, trust: bool, revision: Revision | None = None) -> None:
    commit, online = (revision.commit, revision.online) if revision else ("", False)
    with_retries(lambda: _run_child(name, folder, trust, commit, online))


def _run_child(name: str, folder: Path, trust: bool, commit: str, online: bool) -> None:
    environment = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    environment |= {"TRANSFORMERS_VERBOSITY": "error", "PYTHONHASHSEED": "0"}
    environment["HF_HUB_DISABLE_XET"] = "1"  # These files are too small to gain from it, and it has faults of its own.
    if not online:
        environment["HF_HUB_OFFLINE"] = "1"
    child = subprocess.run(
        [sys.executable, "-P", "-m", f"{__name__}_child"],
        input=json.dumps([name, str(folder), trust, commit]),
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if child.returncode == 0:
        return
    if child.returncode == HUB_FAULT:
        message, is_transient, retry_after = json.loads(child.stdout.splitlines()[-1])
        raise Interrupted(message, retry_after) if is_transient else Blocked(message)
    cause = (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1][:400]
    if "trust_remote_code" in child.stderr and not trust:
        raise TokenmillError(f"The tokenizer {name} runs its own code. If you trust it, add --trust-remote-code.")
    if online and _NETWORK_TROUBLE.search(cause):
        raise TransientError(f"Fetching the tokenizer {name} failed: {cause}")
    raise TokenmillError(f"AutoTokenizer cannot load {name}: {cause} Check --tokenizer.")
