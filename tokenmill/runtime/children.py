"""Starting Python processes of our own. They never import the caller's `__main__`."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def start_python(module: str, *arguments: object, env: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """Run a module's `main` with this process's import path. Its standard input ends when this process does."""
    path = [str(Path(entry).absolute()) for entry in sys.path]
    code = f"import sys; sys.path[:] = {path!a}; from {module} import main; main(*sys.argv[1:])"
    # The code comes through the environment, so that `ps` shows a short line that says what the process is.
    command = [sys.executable, "-P", "-c", f"import os; exec(os.environ.pop('TOKENMILL_CHILD'))  # {module}"]
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        stdin=subprocess.PIPE,
        env={**os.environ, **env, "TOKENMILL_CHILD": code},
        **options,
    )
