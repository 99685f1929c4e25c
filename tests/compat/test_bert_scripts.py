from collections import Counter

import pytest
from transformers import AutoTokenizer

from tests.helpers.builds import sample_texts, write_jsonl
from tokenmill import TokenmillError
from tokenmill.compat import camembert, shard_data

ROBERTA = "FacebookAI/roberta-base"


def test_camembert_fills_a_folder_that_its_trainer_can_glob(tmp_path, punkt):
    import tensorflow as tf

    texts = [f"Number {number} is zq. odd. " * (1 + number % 9) + "End." for number in range(60)]
    source = write_jsonl(tmp_path / "a.jsonl", [{"body": text} for text in texts])
    for name in ("wiki", "news"):
        words = f"--dataset_text_field=body --output_filename {name} --n_training_shards=3 --n_processes=32"
        words += (
            f" --tokenizer_path={ROBERTA} --max_seq_length=32 --streaming False --double_sep --constant_segment_ids"
        )
        camembert.main([f"--dataset_name={source}", f"--output_dir={tmp_path}/train", *words.split()])

    paths = sorted(tf.io.gfile.glob(f"{tmp_path}/train/*"))
    assert paths == [f"{tmp_path}/train/{name}-0000{i}.tfrecord" for name in ("news", "wiki") for i in range(3)]
    features = dict.fromkeys(["input_ids", "input_mask", "segment_ids"], tf.io.FixedLenFeature([32], tf.int64))
    [rows] = tf.data.TFRecordDataset(paths[:3]).batch(10_000).map(lambda batch: tf.io.parse_example(batch, features))
    ids = rows["input_ids"].numpy()
    assert not rows["segment_ids"].numpy().any() and ((ids == 1) == (rows["input_mask"].numpy() == 0)).all()
    encoded = AutoTokenizer.from_pretrained(ROBERTA)(texts, add_special_tokens=False).input_ids
    assert Counter(ids[ids > 2].tolist()) == Counter(token for each in encoded for token in each)


@pytest.mark.parametrize(
    ("words", "path", "config", "language"),
    [
        ("--dataset_name olm/wikipedia --dataset_config 20240401", "olm/wikipedia", "fr", "fr"),
        ("--dataset_name wikimedia/wikipedia --dataset_config 20231101.de", "wikimedia/wikipedia", "20231101.de", "de"),
        ("--dataset_name someone/wikibooks", "someone/wikibooks", None, "en"),
        ("--dataset_name someone/oscar --language french", "someone/oscar", None, "fr"),
    ],
)
def test_camembert_finds_the_data_set_and_its_language(words, path, config, language):
    recipe = camembert.recipe_of(
        camembert.parser().parse_args([*words.split(), "--output_dir=o", "--tokenizer_path=t"])
    )
    assert (recipe.sources[0].path, recipe.sources[0].config, recipe.language) == (
        f"hf://datasets/{path}",
        config,
        language,
    )
    assert (recipe.files, recipe.seq_len, recipe.name, recipe.splitter) == (100, 512, "pretrain_data", "punkt")


@pytest.mark.parametrize(("fraction", "test_files"), [("0.2", 2), ("0", 0)])
def test_shard_data_keeps_every_document_and_word(tmp_path, punkt, fraction, test_files):
    texts = [" ".join(text.split()) + " See zq. five\nand six." for text in sample_texts(60)]
    folder = tmp_path / "in[1]"
    (folder / "deeper").mkdir(parents=True)
    (folder / "train.txt").write_text("\n\n".join(texts[:40]), encoding="utf-8")
    (folder / "test.txt").write_text("\n\n\n".join(texts[40:]) + "\n", encoding="utf-8")
    for ignored in ("notes.md", "deeper/more.txt"):
        (folder / ignored).write_text("Not read.")
    words = f"--num_train_shards 3 --num_test_shards 2 --frac_test {fraction} --max_memory 8 --verbose False"
    shard_data.main(["--dataset", "custom", str(folder), "--output_dir", str(tmp_path / "out"), *words.split()])

    files = sorted(path for path in (tmp_path / "out").iterdir() if path.is_file())
    assert [path.name for path in files] == [f"test{i}.txt" for i in range(test_files)] + [
        f"training{i}.txt" for i in range(3)
    ]
    documents = [each.split("\n") for path in files for each in path.read_text("utf-8").split("\n\n")[:-1]]
    assert sorted(documents) == sorted(punkt.tokenize(text.replace("\n", " ")) for text in texts)


def test_shard_data_reads_hub_names_and_refuses_a_missing_folder():
    def recipe(words):
        return shard_data.recipe_of(shard_data.parser().parse_args(f"{words} --output_dir out".split()))

    sources = recipe("--dataset wikipedia 20220301.en --dataset someone/books plain_text").sources
    assert [(each.path, each.config) for each in sources] == [
        ("hf://datasets/wikipedia", "20220301.en"),
        ("hf://datasets/someone/books", None),
    ]
    with pytest.raises(TokenmillError, match="needs a folder"):
        recipe("--dataset custom nowhere")
