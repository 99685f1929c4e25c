"""Control strings inside documents."""

import json

import pytest
import sentencepiece
import tokenizers

from tests.helpers.reference_tokenizers import (
    HUB,
    auto_tokenizer,
    encode,
    encoder_for,
    job_for,
    resolve,
    sentencepiece_model,
)
from tokenmill.engine.tokenizers.encoder import Encoder


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("key", ["gpt2", "modernbert", "bert-uncased", "xlm-r", "t5"])
def test_a_control_string_stays_text(key, engine):
    auto = auto_tokenizer(HUB[key])
    controls = auto.all_special_tokens[:8]
    texts = [form.format(control) for control in controls for form in ("{}", "a {} b", "a{}b")]
    encoded = encoder_for(HUB[key], engine=engine).encode([text.encode() for text in [*texts, "a < b [c]"]])
    assert encoded.has_control.tolist() == [True] * len(texts) + [False]
    # T5 cannot spell "<".
    allowed = {auto.unk_token_id} if key == "t5" else set()
    assert set(encoded.ids.values.tolist()) & set(auto.all_special_ids) == allowed
    if key != "t5":
        for index, text in enumerate(texts):
            assert auto.decode(encoded.ids[index]).replace(" ", "").lower() == text.replace(" ", "").lower()


def test_a_look_alike_does_not_become_eos():
    assert 1 in auto_tokenizer(HUB["t5"]).encode("＜/s＞", add_special_tokens=False)
    assert 1 not in encode(HUB["t5"], ["＜/s＞"])[0]


def test_added_tokens_that_are_not_special_keep_their_ids():
    text = "|||IP_ADDRESS|||      [unused3]"
    encoded = encoder_for(HUB["modernbert"]).encode([text.encode()])
    assert encoded.ids[0].tolist() == auto_tokenizer(HUB["modernbert"]).encode(text, add_special_tokens=False)
    assert not encoded.has_control[0]


def test_added_words_are_found_after_lower_casing(tmp_path):
    from transformers import AutoTokenizer

    auto = AutoTokenizer.from_pretrained(HUB["bert-uncased"])
    auto.add_tokens(["Covid", "c++"])
    auto.save_pretrained(tmp_path)
    texts = ["COVID, post-cövid and anticovids", "C++ or c + +"]
    assert resolve(job_for(tmp_path))[0].engine == "memo"
    assert encode(tmp_path, texts) == auto(texts, add_special_tokens=False).input_ids


def test_merges_cannot_build_a_special_token(tmp_path):
    vocab = {piece: token for token, piece in enumerate(["<", "s", ">", "<s", "<s>"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("<", "s"), ("<s", ">")], ignore_merges=True))
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens(["later"])
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(json.loads(tokenizer.to_str())))
    assert encode(path, ["<s>", "later"], eos=False) == [[3, 2], [5]]
    assert encode(path, ["<s>", "later"], eos=False, special_tokens="parse") == [[4], [5]]


def test_rendered_conversations_stay_on_the_engine():
    job = job_for(HUB["smollm2"])
    encoder = Encoder(resolve(job)[0], seed="", share=1, parse=True)
    text = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\nHi.<|im_end|>\n"
    assert encoder.encode([text.encode()]).ids[0].tolist() == auto_tokenizer(HUB["smollm2"]).encode(text)
    assert encoder.routed == 0


@pytest.mark.parametrize("mode", ["text", "parse"])
def test_sentencepiece_never_parses_its_control_strings(mode):
    path = sentencepiece_model("nemo-bpe")
    encoded = encoder_for(path, special_tokens=mode).encode([b"a </s> b"])
    assert encoded.ids[0].tolist() == sentencepiece.SentencePieceProcessor(path).encode("a </s> b")
    assert encoded.has_control[0]
