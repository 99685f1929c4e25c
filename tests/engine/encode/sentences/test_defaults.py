import pytest
from pydantic import ValidationError
from transformers import AutoTokenizer

from tests.helpers.builds import GPT2, read_megatron, write_jsonl
from tokenmill import Recipe


@pytest.mark.parametrize("name", ["google-bert/bert-base-cased", "FacebookAI/roberta-base"])
def test_sentences_for_megatrons_bert_get_no_sep_since_it_adds_its_own(mill, tmp_path, name):
    text, reference = "It rains. We stay in.", AutoTokenizer.from_pretrained(name)
    source, bare = write_jsonl(tmp_path / "in.jsonl", [text]), reference.encode(text, add_special_tokens=False)
    mill(source, tokenizer=name, split_sentences=True)
    assert read_megatron(tmp_path / "out", stem="data_text_sentence") == [bare]
    mill(source, tokenizer=name, split_sentences=True, eos_token=reference.sep_token)
    assert read_megatron(tmp_path / "out", stem="data_text_sentence") == [[*bare, reference.sep_token_id]]


@pytest.mark.parametrize("option", ["min_tokens", "max_tokens", "token_budget"])
def test_a_number_of_a_tokenizers_tokens_is_not_taken_for_bytes(option):
    options = {"sources": "in.jsonl", "out": "out", "format": "sentences", option: 512}
    Recipe(**options)
    with pytest.raises(ValidationError, match="would count bytes"):
        Recipe(**options, tokenizer=GPT2)
