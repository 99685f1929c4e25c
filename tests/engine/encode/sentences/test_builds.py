import nltk.data
import pytest
from transformers import AutoTokenizer

from tests.helpers.builds import GPT2, data_files, read_megatron, sample_texts, stage_counts, write_jsonl
from tests.helpers.trainer_readers import files, own_readers, table
from tokenmill.engine.core.errors import TokenmillError


@pytest.fixture
def lines_of(mill, tmp_path):
    def run(texts, **options):
        mill(write_jsonl(tmp_path / "in.jsonl", texts), format="sentences", tokenizer=None, **options)
        return files(tmp_path / "out")[0].read_text(encoding="utf-8")

    return run


def test_the_language_chooses_the_rules(lines_of):
    text = "Das gilt ggf. Montag. Dann nicht."
    assert lines_of([text, "Ende"], language="de") == "Das gilt ggf. Montag.\nDann nicht.\n\nEnde\n\n"
    assert lines_of([text], language="English") == "Das gilt ggf.\nMontag.\nDann nicht.\n\n"


def test_shards_are_balanced_by_sentences_and_take_the_given_names(mill, small_windows, tmp_path):
    texts = [f"Text {number}. " + "More here. " * (number % 23 if number < 600 else 0) for number in range(2000)]
    names = {"flat": True, "file_pattern": "training{i}.txt", "held_out_pattern": "test{i}.txt"}
    mill(write_jsonl(tmp_path / "in.jsonl", texts), format="sentences", files=5, held_out_files=2, test=0.1, **names)
    found = {path.name: path.read_text().split("\n") for path in (tmp_path / "out").glob("*.txt*")}
    assert sorted(found) == ["test0.txt", "test1.txt", *(f"training{number}.txt" for number in range(5))]
    counts = [sum(map(bool, lines)) for name, lines in found.items() if "train" in name]
    assert max(counts) - min(counts) <= 2 * 23
    assert sum(lines.count("") - 1 for lines in found.values()) == len(texts)


def test_more_shards_than_documents(mill, tmp_path):
    mill(write_jsonl(tmp_path / "in.jsonl", ["One.", "Two."]), format="sentences", files=4)
    assert sorted(path.read_text() for path in files(tmp_path / "out")) == ["", "", "One.\n\n", "Two.\n\n"]
    assert sum(len(rows) for reader in own_readers(tmp_path / "out") for rows in reader.chunks()) == 2


def test_punkt_comes_from_nltks_path_and_a_changed_model_is_noticed(lines_of, tmp_path, monkeypatch):
    monkeypatch.setattr(nltk.data, "path", [str(tmp_path / "nltk")])
    texts = ["See approx. three here. Done."]
    with pytest.raises(TokenmillError, match=r"nltk\.downloader punkt_tab"):
        lines_of(texts, splitter="punkt")
    with pytest.raises(TokenmillError, match="no Punkt model for --language ja"):
        lines_of(texts, splitter="punkt", language="ja")

    model = tmp_path / "nltk/tokenizers/punkt_tab/english"
    model.mkdir(parents=True)
    for name in ("abbrev_types.txt", "collocations.tab", "ortho_context.tab", "sent_starters.txt"):
        (model / name).touch()
    assert lines_of(texts, splitter="punkt") == "See approx.\nthree here.\nDone.\n\n"
    (model / "abbrev_types.txt").write_text("approx")
    assert lines_of(texts, splitter="punkt") == "See approx. three here.\nDone.\n\n"


def test_punkt_learns_from_the_corpus_whatever_its_shards(lines_of, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.encode.sentences.punkt.SAMPLE_SIZE", 30_000)
    texts = [f"Ask qz. Smith about that. {text}" for text in sample_texts(150)]
    options = {"splitter": "punkt", "train_punkt": True}
    assert lines_of(texts, **options).startswith("Ask qz. Smith about that.\n")
    lines_of(texts, out=tmp_path / "other", shard_size="20KB", **options)
    assert data_files(tmp_path / "out") == data_files(tmp_path / "other")
    lines_of(texts, test=0.2, **options)
    assert stage_counts(tmp_path / "out", "tokenize")[0] == 0


def test_words_never_fuse_under_a_byte_level_tokenizer(mill, tmp_path):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    reference, sentences = AutoTokenizer.from_pretrained(GPT2), ["It rains.", " We stay in.", "\n\nGood night."]
    mill(write_jsonl(tmp_path / "in.jsonl", ["".join(sentences)]), tokenizer=GPT2, split_sentences=True)
    (document,) = read_megatron(tmp_path / "out", stem="data_text_sentence")
    assert reference.decode(document) == "".join(sentences) + reference.eos_token
    dataset = IndexedDataset(str(tmp_path / "out/train/data_text_sentence"))
    assert [reference.decode(dataset[at], skip_special_tokens=True) for at in range(len(dataset))] == sentences


def test_a_sentence_without_tokens_leaves_no_empty_segment(mill, tmp_path):
    name = "google-bert/bert-base-cased"
    source = write_jsonl(tmp_path / "in.jsonl", ["\u200d", "\u200d\n\nHello there.\n\n\u200d"])
    manifest = mill(source, tokenizer=name, format="arrow", pack="bert", seq_len=8, special_tokens_mask=True)
    (row,) = table(tmp_path / "out")
    assert row == dict(AutoTokenizer.from_pretrained(name)("Hello there.", padding="max_length", max_length=8)) | {
        "special_tokens_mask": [1, 0, 0, 0, 1, 1, 1, 1]
    }
    assert manifest["documents"]["dropped"] == {"no_tokens": 1}


def test_a_dummy_prefix_stands_for_the_space_between_sentences(mill, tmp_path):
    from sentencepiece import SentencePieceProcessor

    texts = ["It rains. We stay in.  Good night.", " Indented. Next."]
    source = write_jsonl(tmp_path / "in.jsonl", texts + sample_texts(30))
    mill(source, tokenizer=None, vocab_size=600, split_sentences=True, eos=False)
    reference = SentencePieceProcessor(str(tmp_path / "out/tokenizer/tokenizer.model"))
    assert reference.decode(read_megatron(tmp_path / "out", stem="data_text_sentence")[:2]) == texts
