import json

import pytest
from click.testing import CliRunner

from tests.support import sample_texts, write_jsonl
from tokenmill.cli import tokenmill


@pytest.fixture
def cli():
    """Run a command in this process. With --json among the arguments, `.json` is what it printed."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(tokenmill, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.json = json.loads(result.stdout) if "--json" in arguments else None
        return result

    return run


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "corpus.jsonl", sample_texts(120))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
