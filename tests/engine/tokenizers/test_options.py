"""Options that choose ids, or change them on purpose."""

import pytest
import sentencepiece
from pydantic import ValidationError

from tests.helpers.builds import sample_texts
from tests.helpers.reference_tokenizers import HUB, encode, job_for, resolve, sentencepiece_model
from tokenmill.engine.core.errors import TokenmillError


def resolved(name, **options):
    return resolve(job_for(name, **options))[0]


def test_eos_and_pad_fall_back_in_order():
    gpt2, bert = resolved(HUB["gpt2"]), resolved(HUB["bert-cased"])
    assert (gpt2.eos, gpt2.pad, gpt2.prefix, gpt2.suffix) == (50256, 50256, (), ())
    assert (bert.eos, bert.pad, bert.prefix, bert.suffix) == (102, 0, (101,), (102,))


def test_eos_and_pad_can_be_named():
    tokenizer = resolved(HUB["gpt2"], eos_token="\n", pad_token="!")
    assert (tokenizer.eos, tokenizer.pad) == (198, 0)


def test_among_two_tokenizers_a_named_token_only_fills_a_gap():
    pair = {"target": "unused.txt", "format": "nemo-tar", "engine": "reference"}
    bert, gpt2 = resolve(job_for(HUB["bert-cased"], target_tokenizer=HUB["gpt2"], pad_token="<|endoftext|>", **pair))
    assert (bert.pad, gpt2.pad) == (0, 50256)
    assert [side.pad for side in resolve(job_for(HUB["bert-cased"], pad_token="[MASK]", **pair))] == [103, 103]
    with pytest.raises(TokenmillError, match=r"--eos-token .* both of these have their own"):
        resolve(job_for(HUB["bert-cased"], target_tokenizer=HUB["gpt2"], eos_token="!", **pair))


@pytest.mark.parametrize("option", ["eos_token", "pad_token"])
@pytest.mark.parametrize("name", [HUB["bert-cased"], "bytes"])
@pytest.mark.parametrize("token", ["<nothing>", "", "😀"])
def test_an_unknown_token_is_refused(name, option, token):
    with pytest.raises(TokenmillError, match=f"--{option.replace('_', '-')} .* is not one token"):
        resolved(name, **{option: token})


def test_the_tokenizers_own_markers_can_be_left_out_or_added():
    bare = resolved(HUB["bert-cased"], add_special_tokens=False)
    assert (bare.prefix, bare.suffix) == ((), ())
    assert resolved("bytes", bos=True).prefix == (257,)
    assert resolved(HUB["bert-cased"], bos=True).prefix == (101,)
    with pytest.raises(TokenmillError, match="no BOS"):
        resolved(HUB["t5"], bos=True)


def test_bytes():
    tokenizer = resolved("bytes")
    assert (tokenizer.pad, tokenizer.bos, tokenizer.eos, tokenizer.highest_id) == (256, 257, 258, 258)
    assert tokenizer.prefix == ()
    assert encode("bytes", ["é<eos>"]) == [list("é<eos>".encode())]


def test_sentence_files_need_no_tokenizer():
    tokenizer = resolved(None, format="sentences")
    assert (tokenizer.highest_id, tokenizer.eos) == (255, None)


def test_each_side_of_a_pair_has_its_own_settings():
    options = {"target": "en", "format": "parquet", "target_tokenizer": "bytes", "target_right_to_left": True}
    source, target = resolve(job_for("megatron-gpt-345m", **options))
    assert (source.fingerprint, target.eos) == (resolved(HUB["gpt2"]).fingerprint, 258)
    assert target.identity != resolved("bytes").identity
    assert encode(HUB["gpt2"], ["a b"], **options) == [[64, 275]]
    assert encode(HUB["gpt2"], ["abc", "", "de"], column=1, **options) == [[99, 98, 97], [], [101, 100]]


def test_target_options_need_a_target():
    with pytest.raises(ValidationError, match=r"--target-tokenizer .* needs --target"):
        job_for("bytes", target_tokenizer="bytes")


def test_legacy_mode_appends_what_the_model_lacks():
    path = sentencepiece_model("default-unigram")
    processor = sentencepiece.SentencePieceProcessor(path)
    size, tokenizer = processor.get_piece_size(), resolved(path, sentencepiece_legacy=True)
    assert (tokenizer.pad, tokenizer.bos, tokenizer.eos, tokenizer.highest_id) == (size, 1, 2, size)
    assert encode(path, ["the <pad> end"], sentencepiece_legacy=True) == [processor.encode("the <pad> end")]
    parsed = encode(path, ["the <pad> end"], sentencepiece_legacy=True, special_tokens="parse")
    assert parsed == [[*processor.encode("the"), size, *processor.encode("end")]]


@pytest.mark.parametrize("kind", ["nemo-bpe", "spanning-bpe", "llama2-bpe"])
def test_dropout_changes_the_pieces_but_not_the_text(kind):
    path, texts = sentencepiece_model(kind), [*sample_texts(30), "", "a <x> 龘龘   b"]
    processor = sentencepiece.SentencePieceProcessor(path)
    exact, dropped = processor.encode(texts), encode(path, texts, bpe_dropout=0.1)
    assert [processor.decode(ids) for ids in dropped] == [processor.decode(ids) for ids in exact]
    sampled = processor.encode(texts, enable_sampling=True, alpha=0.1)
    assert sum(map(len, dropped)) == pytest.approx(sum(map(len, sampled)), rel=0.04)
    assert sum(map(len, dropped)) > 1.08 * sum(map(len, exact))
    assert encode(path, texts, bpe_dropout=1e-12) == exact
    assert encode(path, texts, bpe_dropout=1) == processor.encode(texts, enable_sampling=True, alpha=1)


def test_dropout_depends_on_the_text_and_the_seed_alone():
    path, texts = sentencepiece_model("nemo-bpe"), sample_texts(10)
    together = encode(path, texts, bpe_dropout=0.2)
    assert [encode(path, [text], bpe_dropout=0.2, seed=text, engine="reference")[0] for text in texts] == together
    assert encode(path, texts, bpe_dropout=0.2, dropout_seed=1) != together
    identities = {resolved(path, bpe_dropout=0.2, dropout_seed=seed).identity for seed in (0, 1)}
    assert len(identities | {resolved(path).identity}) == 3


def test_dropout_and_legacy_mode_are_refused_where_they_cannot_work():
    for name in ("bytes", HUB["bert-cased"], sentencepiece_model("nemo-unigram")):
        with pytest.raises(TokenmillError, match="needs a SentencePiece BPE"):
            resolved(name, bpe_dropout=0.1)
    with pytest.raises(TokenmillError, match="--sentencepiece-legacy needs"):
        resolved("bytes", sentencepiece_legacy=True)
