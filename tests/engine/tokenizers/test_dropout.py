"""BPE dropout is for training data only."""

import pytest
import sentencepiece

from tests.helpers.builds import data_files, read_megatron, sample_texts, stage_counts, write_jsonl
from tests.helpers.reference_tokenizers import encode, sentencepiece_model
from tokenmill.engine.inspect.verify import verify
from tokenmill.engine.tokenizers.dropout import Dropout

TEXTS = sample_texts(60)


@pytest.fixture
def model():
    return sentencepiece_model("nemo-bpe")


def files_of(out, split):
    return {path: data for path, data in data_files(out).items() if path.startswith(split)}


def assert_verified(out):
    checked = verify(out)
    assert checked.ok and checked.checks[-1].status == "passed", checked


@pytest.mark.parametrize(
    ("records", "options"),
    [
        (TEXTS, {}),
        (TEXTS, {"split_sentences": True}),
        ([{"text": text.split("\n\n")} for text in TEXTS], {"sentence_lists": True}),
        # Every pair has the same source, so only the whole pair tells its split.
        ([{"text": TEXTS[0], "to": text} for text in TEXTS], {"target": "to"}),
    ],
    ids=["whole", "sentences", "lists", "pairs"],
)
def test_held_out_documents_have_the_usual_ids(mill, tmp_path, model, records, options):
    source, plain, out = write_jsonl(tmp_path / "a.jsonl", records), tmp_path / "plain", tmp_path / "out"
    options = {"tokenizer": model, "validation": 0.2, "test": 0.2, **options}
    mill(source, out=plain, **options)
    mill(source, bpe_dropout=0.3, target_bpe_dropout=0.3 if "target" in options else 0, **options)
    for split in ("validation", "test"):
        assert files_of(out, split) == files_of(plain, split) != {}
    assert files_of(out, "train") != files_of(plain, "train")
    assert_verified(out)


def test_only_builds_with_dropout_tokenize_again_for_a_new_split(mill, tmp_path, model):
    source, out = write_jsonl(tmp_path / "a.jsonl", TEXTS), tmp_path / "out"
    for dropout in (0, 0.3):
        mill(source, tokenizer=model, bpe_dropout=dropout)
        for split in ({"validation": 0.2}, {"validation": 0.2, "split_seed": 1}, {"validation": 0.4, "split_seed": 1}):
            mill(source, tokenizer=model, bpe_dropout=dropout, **split)
            assert stage_counts(out, "tokenize")[0] == (1 if dropout else 0)
    mill(source, tokenizer=model, bpe_dropout=0.3, seed=5, shuffle=True, **split)
    assert stage_counts(out, "tokenize")[0] == 0
    assert all(ids[:-1] in encode(model, TEXTS) for ids in read_megatron(out, "validation"))
    dropped = encode(model, TEXTS, bpe_dropout=0.3)
    assert all(ids[:-1] in dropped for ids in read_megatron(out))


def test_a_file_has_dropout_only_while_it_is_training_data(mill, tmp_path, model):
    out, options = tmp_path / "out", {"tokenizer": model, "bpe_dropout": 0.3}
    write_jsonl(tmp_path / "in/train.jsonl", TEXTS[:40])
    write_jsonl(tmp_path / "in/test.jsonl", TEXTS[40:])
    dropped = encode(model, TEXTS, bpe_dropout=0.3)
    mill(tmp_path / "in", split="all", **options)
    assert sorted(ids[:-1] for ids in read_megatron(out)) == sorted(dropped)
    mill(tmp_path / "in", keep_splits=True, **options)
    assert [ids[:-1] for ids in read_megatron(out)] == dropped[:40]
    exact = sentencepiece.SentencePieceProcessor(model).encode(TEXTS[40:])
    assert [ids[:-1] for ids in read_megatron(out, "test")] == exact
    assert_verified(out)


def test_verify_finds_dropout_in_held_out_data(mill, tmp_path, model, monkeypatch):
    apply = Dropout.apply
    with monkeypatch.context() as patch:
        patch.setattr(Dropout, "apply", lambda *arguments: apply(*arguments[:-1], None))
        mill(write_jsonl(tmp_path / "a.jsonl", TEXTS), tokenizer=model, bpe_dropout=0.3, validation=0.2)
    problems = verify(tmp_path / "out").checks[-1].problems
    assert problems and all("of validation has BPE dropout" in problem for problem in problems)
