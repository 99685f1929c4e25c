"""Ids equal the reference's, with a fast engine doing the work."""

import random
from itertools import pairwise
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from hypothesis import given, settings

from tests.helpers.builds import sample_texts
from tests.helpers.reference_tokenizers import (
    HUB,
    SENTENCEPIECE,
    STYLES,
    auto_tokenizer,
    awkward_texts,
    encode,
    encoder_for,
    ids_of,
    job_for,
    resolve,
    sentencepiece_model,
    styled_tokenizer,
)
from tokenmill.engine.tokenizers.engines.memo import table
from tokenmill.engine.tokenizers.loaded import engine_in, reference_in

EXAMPLES = 40


def check_against(reference, name, added, engine):
    (tokenizer,) = resolve(job_for(name, special_tokens="parse"))
    assert tokenizer.engine == engine, tokenizer.notes
    encoder = encoder_for(name, special_tokens="parse")
    prose = sample_texts(40, seed=5)
    assert ids_of(encoder, prose) == [reference(text) for text in prose]
    assert encoder.routed == 0
    seams = reference_in(Path(tokenizer.folder), True).seams

    @settings(max_examples=EXAMPLES)
    @given(awkward_texts(added))
    def check(texts):
        # The last is long enough to be cut around whatever is routed.
        texts = [*texts, f" {prose[0][:200]} ".join(texts)]
        assert ids_of(encoder, texts) == [reference(text) for text in texts]
        if seams:
            whole = " ".join(texts[:-1]).encode()
            parts = list(seams.cut(whole, range(len(whole))))
            assert [token for part in parts for token in reference(part.decode())] == reference(whole.decode())

    check()
    encoder.finish()


@pytest.mark.parametrize("key", HUB)
def test_hub_tokenizers_give_the_ids_of_auto_tokenizer(key):
    auto = auto_tokenizer(HUB[key])
    added = [token.content for token in auto.added_tokens_decoder.values()]
    engine = "memo" if key in ("bert-cased", "bert-uncased", "xlm-r", "t5") else "gigatoken"
    check_against(
        lambda text: auto.encode(text, add_special_tokens=False, verbose=False),
        HUB[key],
        [*added[:5], *added[-2:], auto.mask_token or ""] * 2,
        engine,
    )
    (tokenizer,) = resolve(job_for(HUB[key], special_tokens="parse"))
    (bare,) = encode(HUB[key], ["A text."], special_tokens="parse")
    assert [*tokenizer.prefix, *bare, *tokenizer.suffix] == auto.encode("A text.")


@pytest.mark.parametrize("engine", ["gigatoken", "memo"])
@pytest.mark.parametrize("style", STYLES)
def test_current_model_styles_reach_a_fast_engine(style, engine, monkeypatch):
    monkeypatch.setenv("TOKENMILL_ENGINES", engine)
    reference = tokenizers.Tokenizer.from_file(styled_tokenizer(style))
    check_against(lambda text: reference.encode(text).ids, styled_tokenizer(style), ["<s>", "</s>"] * 3, engine)


@pytest.mark.parametrize("kind", SENTENCEPIECE)
def test_sentencepiece_models_give_the_ids_of_sentencepiece(kind):
    path = sentencepiece_model(kind)
    check_against(sentencepiece.SentencePieceProcessor(path).encode, path, ["</s>", "<unk>"], "memo")


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_unigram_ties_fall_as_in_auto_tokenizer(engine):
    texts = [f"{lead}{mark * count}" for mark in "-.=*0" for count in range(1, 80) for lead in ("", "a", "+")]
    expected = auto_tokenizer(HUB["t5"])(texts, add_special_tokens=False).input_ids
    assert encode(HUB["t5"], texts, engine=engine) == expected


def test_sentencepiece_ties_follow_the_text_before_them():
    path = sentencepiece_model("default-unigram")
    texts = [f"{text} {'-' * count} {'=' * count}" for count, text in enumerate(sample_texts(80))]
    assert encode(path, texts) == sentencepiece.SentencePieceProcessor(path).encode(texts)


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("key", ["gpt2", "bert-cased", "t5"])
def test_a_book_with_an_unproven_character_is_encoded_in_parts(key, engine, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.tokenizers.guards.routing._BATCH", 1 << 19)
    book = "\n".join(sample_texts(900))
    assert len(book) > 1 << 19
    book = f"{book[:300_000]} \u088f's \u200d {book[300_000:]}"
    expected = auto_tokenizer(HUB[key])([book, "Next."], add_special_tokens=False, verbose=False).input_ids
    assert encode(HUB[key], [book, "Next."], engine=engine, share=1) == expected


@pytest.mark.parametrize("name", [HUB["gpt2"], HUB["bert-cased"], HUB["t5"]])
def test_five_million_spaces_or_letters(name):
    auto = auto_tokenizer(name)
    letters = "".join(random.Random(0).choices("abcdefghij", k=1000)) * 5000
    spaced, solid = encode(name, ["one" + " " * 5_000_000 + "two", letters], share=1)
    assert solid == auto.backend_tokenizer.encode_batch_fast([letters], add_special_tokens=False)[0].ids
    # GPT-2 has a token for each space but the last, and the others have none.
    first, *spaces, last = auto.encode("one  two", add_special_tokens=False)
    assert spaced == [first, *spaces * 4_999_999, last]


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_stretch_too_long_for_memory_is_refused(engine):
    encoded = encoder_for(HUB["gpt2"], engine=engine).encode([b"a", b"start " + b"a" * 20_000_000, b"b"])
    assert encoded.ids.values.tolist() == [64, 65] and list(encoded.bad) == [1]
    assert encoded.bad[1].endswith("without a word break for 19.1 MB. The limit is 5 MB")


def test_the_word_table_forgets_without_changing_ids(monkeypatch):
    monkeypatch.setattr(table, "_MAX_IDS", 3000)
    (tokenizer,) = resolve(job_for(HUB["bert-cased"]))
    engine = engine_in.__wrapped__(Path(tokenizer.folder), False, "memo")
    generator, sizes = random.Random(0), []
    for text in sample_texts(150):
        text += " " + " ".join("".join(generator.choices("abcdef", k=size)) for size in range(1, 24))
        expected = auto_tokenizer(HUB["bert-cased"]).encode(text, add_special_tokens=False, verbose=False)
        assert engine.encode([text.encode()]).values.tolist() == expected
        sizes.append(engine._table.known)
    assert max(sizes) < 2000
    assert sum(later < earlier for earlier, later in pairwise(sizes)) > 8


@pytest.mark.parametrize("name", [HUB["gpt2"], HUB["bert-cased"], "bytes"])
def test_empty_batches_and_texts(name):
    assert encode(name, []) == []
    assert encode(name, ["", ""]) == [[], []]
