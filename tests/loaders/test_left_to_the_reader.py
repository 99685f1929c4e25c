"""What a build leaves to its trainer's reader, a loader must do or refuse."""

import pytest
from sentencepiece import SentencePieceProcessor

from tests.helpers.builds import sample_texts, write_jsonl
from tokenmill import TokenmillError
from tokenmill.loaders import TokenDataset


def test_weights_that_were_left_to_megatron_are_not_ignored(mill, tmp_path):
    sources = [write_jsonl(tmp_path / f"{seed}.jsonl", sample_texts(200, seed)) for seed in (0, 1)]
    mill(sources, separate_sources=True, weight=[9, 1], validation=0.1)
    with pytest.raises(TokenmillError, match="--separate-sources"):
        TokenDataset(tmp_path / "out")
    assert len(TokenDataset(tmp_path / "out", "validation"))
    for options in ({}, {"weight": [2, 1], "token_budget": 90_000}):
        manifest = mill(sources, separate_sources=True, **options)
        assert len(TokenDataset(tmp_path / "out")) == manifest["documents"]["written"]


def test_a_multilingual_pair_starts_with_its_language(mill, tmp_path):
    sources = []
    for language, word in {"de": "Haus", "fr": "maison"}.items():
        pairs = [{"text": f"house {number}", "other": f"{word} {number}"} for number in range(20)]
        sources.append({"path": write_jsonl(tmp_path / f"{language}.jsonl", pairs), "language": language})
    mill(sources, target="other", format="nemo-tar", tokenizer=None, vocab_size=320)
    model = SentencePieceProcessor(str(tmp_path / "out/tokenizer/tokenizer.model"))
    found = {
        (*model.id_to_piece(row["input_ids"][:2].tolist()), model.decode(row["labels"].tolist()).split()[0])
        for row in TokenDataset(tmp_path / "out")
    }
    assert found == {("<de>", "<s>", "Haus"), ("<fr>", "<s>", "maison")}
