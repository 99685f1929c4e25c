import dataclasses
import re

import pytest
import sentencex
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.builds import sample_texts
from tests.helpers.packing_plans import listed, make_job
from tests.helpers.reference_tokenizers import resolve
from tokenmill.engine.encode.sentences import punkt, splitting
from tokenmill.engine.encode.units.sentences import Sentences
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.tokenizers.encoder import Encoder

AWKWARD = [*"ab.?!\"'()A 語。\n\r\t\x00\x0b\x1c\x1f\x85\xa0\xa8\u0105\u2028\u2029\u3000\u200d😀", "\n\n", ". ", "Mr. "]
TEXTS = st.lists(st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), max_size=40).map("".join))


@pytest.fixture(scope="module", params=["sentencex", "punkt"])
def split(request, tmp_path_factory):
    """Each text's sentences: as lines of the sentences format, or with options as a tokenizer gets them."""
    choice = {"splitter": request.param, "train_punkt": request.param == "punkt"}
    folders = Folders(*[tmp_path_factory.mktemp("cache")] * 3)
    job = dataclasses.replace(make_job(format="sentences", **choice), folders=folders)
    job = punkt.with_punkt(job, sample_texts(50))
    (tokenizer,) = resolve(job)

    def run(texts, **options):
        recipe = make_job(**(options or {"format": "sentences"}), **choice).recipe
        units = Sentences.of(dataclasses.replace(job, recipe=recipe)).encode(Encoder(tokenizer, parse=False), texts)
        found = iter(bytes(ids).decode() for ids in listed(units.ids))
        return [[next(found) for _ in range(count)] for count in units.counts]

    return run


@given(texts=TEXTS)
def test_lines_lose_nothing_but_whitespace(split, texts):
    for text, lines in zip(texts, split(texts), strict=True):
        assert "".join("".join(lines).split()) == "".join(text.split())
        assert all(line == line.strip() and line.splitlines() == [line] for line in lines)


@given(texts=TEXTS, spaces=st.sampled_from(["before", "after"]))
def test_a_tokenizer_gets_every_character(split, texts, spaces):
    found = split(texts, pack="bert", seq_len=64, sentence_spaces=spaces)
    assert ["".join(each) for each in found] == [text if text.strip() else "" for text in texts]


@pytest.mark.parametrize(
    ("spaces", "expected"),
    [("before", [" It works.", "  Yes!\n"]), ("after", [" It works.  ", "Yes!\n"]), ("none", ["It works.", "Yes!"])],
)
def test_where_the_whitespace_goes(split, spaces, expected):
    assert split([" It works.  Yes!\n"], pack="bert", seq_len=64, sentence_spaces=spaces) == [expected]


def test_a_line_break_becomes_one_space_and_other_spaces_stay(split):
    assert split(["one \r\n  two\u2028three\xa0four\x85five"]) == [["one two three\xa0four five"]]


@pytest.mark.parametrize("unit", [". a", "語", "語。", "a. ", "Ab cd. ", "a", "\n", '"a. B', "a" + " " * 50_000])
def test_a_library_sees_bounded_pieces_and_each_character_a_few_times(split, monkeypatch, unit):
    text, seen = unit * (150_000 // len(unit)), []
    aligned = splitting._aligned
    monkeypatch.setattr(
        splitting, "_aligned", lambda propose, piece: seen.append(len(piece)) or aligned(propose, piece)
    )
    assert "".join("".join(split([text])[0]).split()) == "".join(text.split())
    assert max(seen) <= splitting._WINDOW
    assert sum(seen) <= 3 * len(text)


@pytest.mark.parametrize("between", [" ", "\n\n"])
def test_a_long_text_splits_as_its_sentences_do(split, between):
    expected = [f"Sentence {'very ' * (number % 40)}long ends right here!" for number in range(2000)]
    assert split([between.join(expected)]) == [expected]


def test_borders_are_those_of_sentencex():
    texts = sample_texts(300)
    job = make_job(format="sentences")
    found = [bytes(ids).decode() for ids in listed(Sentences.of(job).encode(None, texts).ids)]
    expected = [sentence for text in texts for sentence in sentencex.segment("en", text) if sentence.strip()]
    assert [re.sub(r"\s+", " ", line) for line in found] == [" ".join(each.split()) for each in expected]


def test_a_no_break_space_before_a_full_stop(split, capfd):
    assert split(["C'est la vitamine A\xa0. Elle sert\u202f! Oui."])[0][-1] == "Oui."
    assert "panicked" not in capfd.readouterr().err


def test_a_panic_in_sentencex_loses_no_text(monkeypatch):
    monkeypatch.setattr(splitting, "WIDE_SPACES", "")
    assert splitting.sentencex_splitter("en")("A\xa0.") == [3]
