import pytest

from tests.helpers.builds import write_jsonl
from tests.helpers.promises import TEXTS


@pytest.fixture
def corpus(tmp_path):
    return write_jsonl(tmp_path / "in" / "corpus.jsonl", TEXTS)
