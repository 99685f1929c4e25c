import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from sentencepiece import SentencePieceProcessor

from tests.helpers.builds import read_json, read_megatron, run_cli, sample_texts, stage_counts, write_jsonl
from tests.helpers.layout import PRIVATE
from tokenmill import Recipe, TokenmillError
from tokenmill.engine.encode.training.passages import MAX_PASSAGE_SIZE, cut
from tokenmill.train import train_tokenizer


@pytest.fixture
def train(mill, tmp_path):
    """Train alone, and return each model's bytes."""

    def run(sources, out="model", **options):
        recipe = Recipe(sources=sources, out=tmp_path / out, **{"vocab_size": 600, **options})
        return [path.read_bytes() for path in train_tokenizer(recipe)]

    return run


def pieces(model):
    processor = SentencePieceProcessor(model_proto=model)
    return [processor.id_to_piece(token) for token in range(processor.get_piece_size())]


def write_pairs(folder, count=300):
    """English lines, and the same in Cyrillic letters."""
    lines = [" ".join(text.split())[:120] for text in sample_texts(count)]
    cyrillic = {letter: 0x430 + letter - ord("a") for letter in range(ord("a"), ord("z") + 1)}
    sides = lines, [line.translate(cyrillic) for line in lines]
    for name, side in zip(("a.en", "a.ru"), sides, strict=True):
        (folder / name).write_text("\n".join(side) + "\n", encoding="utf-8")
    return folder / "a.en", folder / "a.ru", sides


@given(st.lists(st.tuples(st.sampled_from(["a", " ", "é", "中", "😀", "\n"]), st.integers(1, 5000)), min_size=1))
def test_cutting_loses_nothing_but_the_spaces_that_it_cuts_at(runs):
    text = "".join(character * count for character, count in runs).encode()
    passages = list(cut(text))
    assert max(map(len, passages)) <= MAX_PASSAGE_SIZE
    assert "".join(passage.decode() for passage in passages).replace(" ", "") == text.decode().replace(" ", "")
    assert len(text) - sum(map(len, passages)) < len(passages)


@pytest.mark.parametrize("model_type", ["bpe", "unigram"])
def test_the_same_text_gives_the_same_model_however_it_is_stored_and_cut(train, tmp_path, model_type):
    texts = sample_texts(400)
    options = {"model_type": model_type, "training_sample": 150, "test": 0.2}
    whole = train(write_jsonl(tmp_path / "a.jsonl", texts), workers=1, **options)
    first, second = write_jsonl(tmp_path / "b/1.jsonl", texts[:90]), write_jsonl(tmp_path / "2.jsonl", texts[90:])
    (tmp_path / "b/2.jsonl.gz").write_bytes(gzip.compress(second.read_bytes()))
    assert train(first.parent, "other", shard_size="40KB", workers=3, **options) == whole


def test_the_seed_chooses_the_sample(train, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", sample_texts(300))
    assert train(source, training_sample=50) != train(source, training_sample=50, training_seed=1)


def test_the_sample_shrinks_to_fit_in_memory_and_spans_the_input(train, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.encode.training.model.MEMORY", 100_000)
    marks = [chr(0x4E00 + number) for number in range(3000)]
    [model] = train(write_jsonl(tmp_path / "a.jsonl", marks), vocab_size=5000, coverage=1, shard_size="20KB")
    seen = [marks.index(piece) for piece in pieces(model) if piece in marks]
    assert 100 < len(seen) < 500 and min(seen) < 300 and max(seen) > 2700


def test_it_learns_from_the_training_split_alone(mill, tmp_path):
    marks = [chr(0x4E00 + number) for number in range(200)]
    records = [{"text": mark, "other": f"pair {number}"} for number, mark in enumerate(marks)]
    options = {"target": "other", "coverage": 1, "validation": 0.2, "test": 0.2}
    mill(write_jsonl(tmp_path / "a.jsonl", records), tokenizer=None, **options)
    model = (tmp_path / "out/tokenizer/tokenizer.model").read_bytes()
    decode = SentencePieceProcessor(model_proto=model).decode
    trained = set(decode(read_megatron(tmp_path / "out", stem="data_source_document")))
    assert 80 < len(trained) < 160
    assert set(pieces(model)) & set(marks) == trained


def test_long_documents_are_learnt_to_their_end_and_nothing_is_lost_in_encoding(train, tmp_path):
    rng = random.Random(0)
    filler = " ".join(rng.choices(["alpha", "beta", "gamma"], k=3000))
    [model] = train(write_jsonl(tmp_path / "a.jsonl", [f"▅ {filler} " + "zebra " * 50, "中" * 5000]))
    assert {"▁zebra", "▁alpha", "中"} <= set(pieces(model))
    processor, unseen = SentencePieceProcessor(model_proto=model), "  ﬁn\tde\n\nligne 😀 "
    assert processor.decode(processor.encode(unseen)) == unseen


def test_ids_and_options(train, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["of the 2024 year"] * 50)
    symbols = {"control_symbol": ["<de>", "<a,b>"], "user_symbol": ["<sep>"]}
    plain = pieces(*train(source, **symbols))
    assert plain[:8] == ["<unk>", "<s>", "</s>", "<pad>", "<de>", "<a,b>", "<sep>", "<0x00>"]
    assert "▁2024" in plain and not any("▁" in piece[1:] for piece in plain)
    other = pieces(*train(source, byte_fallback=False, split_digits=True, split_by_whitespace=False))
    assert "▁of▁the" in other and not any("20" in piece for piece in other) and "<0x00>" not in other


@pytest.mark.prefect
def test_a_translation_build_trains_once(mill, tmp_path):
    source, target, sides = write_pairs(tmp_path)
    options = {"tokenizer": None, "target": target, "vocab_size": 700}
    manifest = mill(source, **options)
    out = tmp_path / "out"
    processor = SentencePieceProcessor(model_file=str(out / "tokenizer/tokenizer.model"))
    for column, lines in zip(("source", "target"), sides, strict=True):
        assert read_megatron(out, stem=f"data_{column}_document") == processor.encode(lines, add_eos=True)
    assert PRIVATE not in str(manifest["recipe"]) + str(manifest["tokenizers"])

    mill(source, **options, shuffle=True)
    assert stage_counts(out, "train")[0] == stage_counts(out, "tokenize")[0] == 0
    for model in (out / PRIVATE).rglob("training/*/*.model"):
        model.write_bytes(b"damaged")
    assert mill(source, **options)["files"] == manifest["files"]
    assert stage_counts(out, "train")[0] == 1


def test_one_model_for_each_side(train, tmp_path):
    source, target, _ = write_pairs(tmp_path)
    english, russian = map(pieces, train(source, target=target, target_vocab_size=500))
    assert (len(english), len(russian)) == (600, 500)
    assert "▁the" in english and "▁the" not in russian and "▁узд" in russian


def test_a_given_tokenizer_on_one_side_and_a_trained_one_on_the_other(mill, tmp_path):
    source, target, _ = write_pairs(tmp_path)
    manifest = mill(source, target=target, target_vocab_size=500)
    assert [each["vocab_size"] for each in manifest["tokenizers"]] == [259, 500]


def test_languages_become_symbols(train, tmp_path):
    source, target, _ = write_pairs(tmp_path, 50)
    sources = [
        {"path": source, "target": target, "language": "en"},
        {"path": target, "target": source, "language": "ru"},
    ]
    assert pieces(*train(sources))[4:6] == ["<en>", "<ru>"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--tokenizer"),
        ({"tokenizer": "bytes", "vocab_size": 500}, "drop either"),
        ({"tokenizer": "bytes", "split_digits": True}, "--split-digits is for training"),
        ({"vocab_size": 500, "target_vocab_size": 500}, "needs --target"),
        ({"vocab_size": 500, "user_symbol": "<pad>"}, "must differ"),
    ],
)
def test_impossible_options(options, message):
    with pytest.raises(ValidationError, match=message):
        Recipe(sources="a.jsonl", out="out", **options)


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ('{"text": "some words"}\n', {"vocab_size": 100}, r"need \d+ pieces. Raise --vocab-size"),
        ('{"text": " "}\n', {}, "no text"),
        ('{"text": "a"}\n{"text"\n', {}, "line 2"),
    ],
)
def test_text_that_cannot_be_trained_on(train, tmp_path, lines, options, message):
    (tmp_path / "a.jsonl").write_text(lines)
    with pytest.raises(TokenmillError, match=message):
        train(tmp_path / "a.jsonl", **options)


def test_a_model_that_it_did_not_write_is_left_alone(train, tmp_path):
    (tmp_path / "mine.model").write_bytes(b"precious")
    with pytest.raises(TokenmillError, match="did not write"):
        train(write_jsonl(tmp_path / "a.jsonl", ["words"]), "mine.model")
    assert (tmp_path / "mine.model").read_bytes() == b"precious"


def test_the_command_trains_the_model_that_a_build_does(mill, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", sample_texts(100))
    run_cli("train-tokenizer", source, "--vocab-size", 500, "--test", 0.1, "--out", tmp_path / "spm.model")
    mill(source, tokenizer=None, vocab_size=500, test=0.1)
    assert (tmp_path / "spm.model").read_bytes() == (tmp_path / "out/tokenizer/tokenizer.model").read_bytes()
    assert read_json(tmp_path, "out", "manifest.json")["tokenizers"][0]["pad"] == 3
