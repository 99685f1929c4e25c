"""A record step is one class and one line, and everything that reads input then knows it."""

import numpy as np
import pytest

from tests.helpers.builds import byte_ids, write_jsonl
from tests.helpers.trainer_readers import read_megatron
from tokenmill import Recipe
from tokenmill.engine import filters
from tokenmill.engine.filters.base import RecordStep
from tokenmill.engine.inspect.verify import verify
from tokenmill.engine.pipeline.planning.plan import make_plan

TEXTS = [f"{'spam' if number % 3 else 'ham'} number {number}" for number in range(90)]


class ShoutUnlessSpam(RecordStep, frozen=True):
    word: str

    def apply(self, selection):
        (texts,) = selection.records.columns
        selection.drop("spam", np.array([self.word in text for text in texts], bool))
        selection.records.columns = [[text.upper() for text in texts]]


@pytest.fixture
def listed(monkeypatch):
    monkeypatch.setattr(filters, "STEPS", [ShoutUnlessSpam, *filters.STEPS])
    return lambda word: monkeypatch.setattr(ShoutUnlessSpam, "of", lambda recipe, source: ShoutUnlessSpam(word))


def test_a_new_step_is_known_to_the_build_a_limit_the_plan_and_verify(listed, mill, tmp_path, out):
    listed("spam")
    path, expected = write_jsonl(tmp_path / "a.jsonl", TEXTS), [text.upper() for text in TEXTS[::3]]
    assert make_plan(Recipe(sources=path, tokenizer="bytes", out=out), 1).tokens == sum(map(len, byte_ids(expected)))

    manifest = mill(path, limit=20, shard_size=300)
    assert read_megatron(out) == byte_ids(expected[:20])
    assert manifest["documents"]["dropped"] == {"limit": 32, "spam": 38}
    verification = verify(out)
    assert {check.status for check in verification.checks} == {"passed"}
    assert any(check.detail.startswith("20 ") and "reference" in check.detail for check in verification.checks)


def test_its_settings_are_in_the_key_of_the_tokens(listed, read, tmp_path):
    path, keys = write_jsonl(tmp_path / "a.jsonl", TEXTS), []
    for word in ("spam", "ham", "spam"):
        listed(word)
        keys.append(read(path).keys)
    assert keys[0] == keys[2] != keys[1]


def test_each_record_has_one_reason_and_only_those_that_stay_count_as_truncated(mill, tmp_path, out):
    texts = [" ", "a", "abc", "abcde", "     x", "abcdefghi", {"text": None}, "abcd", "a", "abcde"]
    manifest = mill(write_jsonl(tmp_path / "a.jsonl", texts), min_chars=2, max_chars=8, truncate_chars=4, limit=4)
    assert read_megatron(out) == byte_ids(["abc", "abcd", "abcd"])  # Truncation leaves the third of the four blank.
    assert manifest["documents"]["dropped"] == {"empty": 3, "limit": 2, "too_few_chars": 1, "too_many_chars": 1}
    assert (manifest["documents"]["truncated"], manifest["characters"]["truncated"]) == (2, 3)
