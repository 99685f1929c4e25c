"""A text that no reference can take is a bad record."""

import json

import pytest

from tests.helpers.builds import GPT2, read_json, write_jsonl
from tests.helpers.reference_tokenizers import encode, encoder_for, sentencepiece_model, styled_tokenizer
from tokenmill import TokenmillError

SOLID = "a" * 6_000_000


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["One. Two.", SOLID, "Three."], {}),
        (["One. Two.", f"Good. {SOLID}", "Three."], {"split_sentences": True}),
        ([["One.", "Two."], ["Good.", SOLID], "Three."], {"sentence_lists": True}),
    ],
    ids=["whole", "sentences", "lists"],
)
def test_it_is_named_or_skipped(mill, tmp_path, texts, options):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    options = {"tokenizer": GPT2, "format": "megatron", "engine": "reference", **options}
    with pytest.raises(TokenmillError, match=r"a\.jsonl.*2: .* The limit is 5 MB"):
        mill(source, **options)
    mill(source, on_bad_record="skip", **options)
    assert read_json(tmp_path / "out", "manifest.json")["documents"]["written"] == 2
    reject = json.loads((tmp_path / "out" / "rejects.jsonl").read_text())
    assert reject["line"] == 2 and "The limit is 5 MB" in str(reject)


def test_without_seams_the_limit_is_on_the_whole_text():
    encoded = encoder_for(sentencepiece_model("default-unigram")).encode([b"A word. " * 1_200_000, b"A word."])
    assert list(encoded.bad) == [0] and "limit is 8 MB" in encoded.bad[0] and len(encoded.ids[1])


def test_a_split_in_three_steps_has_seams():
    path, line = styled_tokenizer("deepseek"), "It costs 12345 yen.\n中文很好，かなも"
    first, second = encode(path, [line, line * 2], engine="reference")
    encoded = encoder_for(path).encode([line.encode() * 130_000])
    assert not encoded.bad and len(encoded.ids[0]) == len(first) + (len(second) - len(first)) * 129_999
