import gzip
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer

from tests.helpers.builds import GPT2, TOKENMILL, read_json, read_megatron, sample_texts, write_jsonl
from tests.helpers.layout import PRIVATE
from tokenmill import TokenmillError
from tokenmill.compat import megatron, megatron_preprocess_data

BERT, XLM_R = "google-bert/bert-base-uncased", "FacebookAI/xlm-roberta-base"
TEXTS = [*sample_texts(20), "", " \n", "a <|endoftext|> b </s> c [MASK] d", "Ünïcode 中文"]


def assert_written_as_by_megatron(prefix, documents, vocab_size):
    """`documents` are lists of sequences."""
    from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(f"{prefix}-expected.bin", DType.optimal_dtype(vocab_size))
    for sequences in documents:
        builder.add_document([token for each in sequences for token in each], list(map(len, sequences)))
    builder.finalize(f"{prefix}-expected.idx")
    for ending in ("bin", "idx"):
        assert Path(f"{prefix}.{ending}").read_bytes() == Path(f"{prefix}-expected.{ending}").read_bytes()


def documents_of(texts, encode, eod=None, split=lambda text: [text]):
    documents = [[ids for ids in map(encode, split(text)) if ids] for text in texts]
    for sequences in documents:
        if sequences and eod is not None:
            sequences[-1].append(eod)
    return documents


def run(tmp_path, *flags, texts=TEXTS):
    source = write_jsonl(tmp_path / "corpus.json", texts)
    megatron.main(
        ["--input", str(source), "--output-prefix", str(tmp_path / "my.v1"), "--workers", "64", *map(str, flags)]
    )
    return tmp_path / "my.v1_text_document"


@pytest.mark.parametrize(("name", "append_eod"), [(GPT2, True), (GPT2, False), (XLM_R, False)])
def test_modelopt_bytes(tmp_path, name, append_eod):
    records = [{"text": text, "title": title} for text, title in zip(TEXTS, reversed(TEXTS), strict=True)]
    source = write_jsonl(tmp_path / "corpus.data", records)
    assert megatron_preprocess_data(source, tmp_path / "new/p", name, ["text", "title"], append_eod, 100) is None
    tokenizer = AutoTokenizer.from_pretrained(name)
    for key in ("text", "title"):
        texts = [record[key][:100] for record in records]
        documents = documents_of(texts, tokenizer.encode, tokenizer.eos_token_id if append_eod else None)
        assert_written_as_by_megatron(tmp_path / f"new/p_{key}_document", documents, tokenizer.vocab_size)
    assert read_json(tmp_path, f"new/{PRIVATE}/p/manifest.json")["documents"]["truncated"] > 0


def test_partitions_keep_the_order_of_a_glob_and_leave_nothing_beside_it(tmp_path):
    write_jsonl(tmp_path / "in/train.jsonl", ["c", "d"])
    (tmp_path / "in/test.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a"}\n{"text": "b"}'))
    megatron_preprocess_data(f"{tmp_path}/in/*", f"{tmp_path}/p", "bytes", workers=4, partitions=2)
    assert read_megatron(tmp_path, "", "p_text_document") == [[97], [98], [99], [100]]
    assert len(list((tmp_path / "in").iterdir())) == 2


def test_prefixes_share_a_folder(tmp_path):
    for prefix in ("a", "b"):
        megatron_preprocess_data(
            write_jsonl(tmp_path / f"{prefix}.jsonl", [prefix]), tmp_path / "out" / prefix, "bytes"
        )
    names = sorted(path.name for path in (tmp_path / "out").iterdir() if path.is_file())
    assert names == [f"{prefix}_text_document.{ending}" for prefix in "ab" for ending in ("bin", "idx")]


def test_a_bad_line_fails_and_writes_nothing(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"txt": "b"}\n')
    with pytest.raises(TokenmillError, match="line 2"):
        megatron_preprocess_data(tmp_path / "a.jsonl", tmp_path / "p", "bytes")
    assert not list(tmp_path.glob("p_*"))


def test_two_ranks_at_once_share_one_build(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["a"])
    flags = ["--input", source, "--output-prefix", tmp_path / "p", "--workers", "1"]
    command = [
        *TOKENMILL,
        "compat",
        "megatron",
        *flags,
        "--tokenizer-type",
        "HuggingFaceTokenizer",
        "--tokenizer-model",
        "bytes",
    ]
    ranks = [subprocess.Popen(command) for _ in range(2)]
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert read_json(tmp_path, f"{PRIVATE}/p/run.json")["stages"]["tokenize"]["computed"] == 0
    assert read_megatron(tmp_path, "", "p_text_document") == [[97]]


@pytest.mark.parametrize("framed", [True, False])
def test_hugging_face_tokenizer(tmp_path, framed):
    flags = [] if framed else ["--tokenizer-hf-no-include-special-tokens"]
    prefix = run(tmp_path, "--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", BERT, *flags)
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    documents = documents_of(TEXTS, lambda text: tokenizer.encode(text, add_special_tokens=framed))
    assert_written_as_by_megatron(prefix, documents, len(tokenizer))


@pytest.mark.parametrize("legacy", [False, True])
def test_gpt2_vocabulary(tmp_path, legacy):
    files = ["--vocab-file", hf_hub_download(GPT2, "vocab.json"), "--merge-file", hf_hub_download(GPT2, "merges.txt")]
    flags = ["--append-eod", "--dataset-impl", "mmap", *["--legacy-tokenizer"] * legacy]
    prefix = run(tmp_path, "--tokenizer-type", "GPT2BPETokenizer", *files, *flags)
    tokenizer = AutoTokenizer.from_pretrained(GPT2, split_special_tokens=legacy)
    assert_written_as_by_megatron(prefix, documents_of(TEXTS, tokenizer.encode, 50256), 50257)


@pytest.mark.parametrize("kind", ["GPTSentencePieceTokenizer", "Llama2Tokenizer"])
def test_sentencepiece_as_megatron_core_encodes(tmp_path, spm_without_pad, kind):
    from megatron.core.tokenizers import MegatronTokenizer

    prefix = run(tmp_path, "--tokenizer-type", kind, "--tokenizer-model", spm_without_pad, "--append-eod")
    tokenizer = MegatronTokenizer.from_pretrained(str(spm_without_pad), {"library": "sentencepiece"})
    assert_written_as_by_megatron(prefix, documents_of(TEXTS, tokenizer.tokenize, tokenizer.eod), tokenizer.vocab_size)


def test_the_older_llama2_tokenizer_begins_with_bos(tmp_path, spm_without_pad):
    prefix = run(
        tmp_path, "--tokenizer-type", "Llama2Tokenizer", "--tokenizer-model", spm_without_pad, "--legacy-tokenizer"
    )
    processor = SentencePieceProcessor(model_file=str(spm_without_pad), add_bos=True)
    assert_written_as_by_megatron(prefix, documents_of(TEXTS, processor.encode), 300)


def test_bert_vocabulary_by_sentence(tmp_path, punkt):
    texts = [*TEXTS, "It is zq. five. Then more!\n\nAnd more."]
    vocabulary = hf_hub_download(BERT, "vocab.txt")
    run(
        tmp_path,
        "--tokenizer-type",
        "BertWordPieceLowerCase",
        "--vocab-file",
        vocabulary,
        "--split-sentences",
        texts=texts,
    )
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    documents = documents_of(texts, lambda text: tokenizer.encode(text, add_special_tokens=False), split=punkt.tokenize)
    assert_written_as_by_megatron(tmp_path / "my.v1_text_sentence", documents, len(tokenizer))


@pytest.mark.parametrize(
    ("flags", "sentences"),
    [([], ["One zq. here.", "Two.", "Three."]), (["--keep-newlines"], ["One zq. here. ", "Two.\n\n", "Three."])],
)
def test_sentences_are_encoded_one_by_one_with_eod_on_the_last(tmp_path, punkt, flags, sentences):
    tokenizer = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", GPT2]
    run(tmp_path, *tokenizer, "--split-sentences", "--append-eod", *flags, texts=["One zq. here. Two.\n\nThree."])
    documents = documents_of([sentences], AutoTokenizer.from_pretrained(GPT2).encode, 50256, split=list)
    assert_written_as_by_megatron(tmp_path / "my.v1_text_sentence", documents, 50257)


def test_a_list_of_sentences_gives_a_sequence_for_each(tmp_path):
    lists = [["One.", "", "Two words."], [], "Whole. Text."]
    tokenizer = ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", GPT2]
    prefix = run(tmp_path, *tokenizer, "--append-eod", texts=[{"text": each} for each in lists])
    encode = AutoTokenizer.from_pretrained(GPT2).encode
    documents = documents_of(lists, encode, 50256, split=lambda each: each if isinstance(each, list) else [each])
    assert_written_as_by_megatron(prefix, documents, 50257)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["HuggingFaceTokenizer"], "needs --tokenizer-model"),
        (["GPT2BPETokenizer", "--vocab-file", "vocab.json"], "--merge-file"),
        (["SentencePieceTokenizer", "--tokenizer-model", "a.model", "--legacy-tokenizer"], "<EOD>"),
    ],
)
def test_incomplete_tokenizers(tmp_path, flags, message):
    with pytest.raises(TokenmillError, match=message):
        run(tmp_path, "--tokenizer-type", *flags)
