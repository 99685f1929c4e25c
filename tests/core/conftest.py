import pytest

from tests.core.kit import TEXTS
from tests.support import write_jsonl


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "corpus.jsonl", TEXTS)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
