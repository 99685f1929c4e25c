import pickle
import pickletools
import random
import tarfile

import numpy as np
import pytest

from tests.helpers.builds import GPT2, read_json, sample_texts, write_jsonl
from tests.helpers.trainer_readers import BOS, EOS, PAD, files, own_readers, tar_batches
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.formats import pickles


def write_pairs(path, count):
    rng = random.Random(count)
    pairs = [(f"{n} " + "s" * rng.randrange(40), f"{n} " + "t" * rng.randrange(40)) for n in range(count)]
    write_jsonl(path, [{"text": source, "en": target} for source, target in pairs])
    return pairs


def test_every_pair_comes_out_once_in_tars_of_equal_count(mill, small_windows, tmp_path):
    pairs = write_pairs(tmp_path / "in.jsonl", 2000)
    options = {"tokens_in_batch": 1000, "batches_per_tar": 9, "world_size": 7, "name": "parallel"}
    mill(tmp_path / "in.jsonl", target="en", format="nemo-tar", **options)
    folder = (tmp_path / "out").rename(tmp_path / "moved") / "train"
    metadata = read_json(folder, "metadata.tokens.1000.json")
    tars = [tar_batches(folder / name) for name in metadata["tar_files"]]

    assert metadata["tar_files"] == [f"parallel.batches.tokens.1000.{number}.tar" for number in range(len(tars))]
    assert len(tars) % 7 == 0
    (count,) = set(map(len, tars))
    assert count <= 9
    batches = {key: batch for tar in tars for key, batch in tar.items()}
    assert len(batches) == metadata["num_batches"] == count * len(tars)
    assert all(batch["src"].size + batch["tgt"].size <= 1000 for batch in batches.values())
    assert {(side.dtype.name, side.ndim) for batch in batches.values() for side in batch.values()} == {("int64", 2)}
    found = [
        [side[: (side != PAD).sum()].tolist() for side in pair]
        for batch in batches.values()
        for pair in zip(batch["src"], batch["tgt"], strict=True)
    ]
    assert sorted(found) == sorted([[BOS, *text.encode(), EOS] for text in pair] for pair in pairs)
    assert sum(len(rows) for reader in own_readers(tmp_path / "moved") for rows in reader.chunks()) == len(pairs)


def test_too_few_pairs_for_the_ranks(mill, tmp_path):
    write_pairs(tmp_path / "in.jsonl", 5)
    assert (
        len(mill(tmp_path / "in.jsonl", target="en", format="nemo-tar", world_size=5)["splits"]["train"]["parts"]) == 5
    )
    with pytest.raises(TokenmillError, match=r"5 rows .* cannot be divided into 6 tars.*--world-size"):
        mill(tmp_path / "in.jsonl", target="en", format="nemo-tar", world_size=6)


def test_monolingual_names_and_a_line_that_cannot_fit(mill, tmp_path):
    manifest = mill(write_jsonl(tmp_path / "in.jsonl", ["ab", "c", "x" * 15]), format="nemo-tar", tokens_in_batch=16)
    assert [path.name for path in files(tmp_path / "out")] == ["data-batches.tokens.16.1.tar", "metadata.json"]
    with tarfile.open(files(tmp_path / "out")[0]) as tar:
        (batch,) = (pickle.load(tar.extractfile(member)) for member in tar)
    assert {key: ids.tolist() for key, ids in batch.items()} == {"src": [[BOS, *b"c", EOS, PAD], [BOS, *b"ab", EOS]]}
    assert manifest["documents"]["dropped"] == {"larger_than_batch": 1}


def test_each_language_has_its_folder(mill, tmp_path):
    for language, count in {"de": 20, "fr": 30}.items():
        write_pairs(tmp_path / f"{language}.jsonl", count)
    sources = [{"path": tmp_path / f"{language}.jsonl", "language": language} for language in ("de", "fr")]
    mill(sources, target="en", format="nemo-tar", flat=True)
    for language, count in {"de": 20, "fr": 30}.items():
        (name,) = read_json(tmp_path / "out" / language, "metadata.tokens.8192.json")["tar_files"]
        sides = [batch["src"] for batch in tar_batches(tmp_path / "out" / language / name).values()]
        # NeMo's reader puts the language's id before these itself.
        assert np.concatenate([side[:, 0] for side in sides]).tolist() == [BOS] * count


def test_a_pad_that_is_also_eos_is_refused(mill, tmp_path):
    with pytest.raises(TokenmillError, match="--pad-token"):
        mill(write_jsonl(tmp_path / "in.jsonl", ["a"]), tokenizer=GPT2, format="nemo-tar")


def test_pickles_name_only_what_every_numpy_has_and_others_are_never_loaded():
    ids = np.arange(6).reshape(2, 3)
    data = b"".join(pickles.dump({"src": ids}))
    texts = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert texts == {"src", "numpy", "ndarray", "<i8", "builtins", "bytearray"}
    assert pickle.loads(data)["src"].flags.writeable
    assert pickles.load(np.frombuffer(data, np.uint8), ["src"])[0].tolist() == ids.tolist()
    for other in (pickle.dumps({"src": ids}), data + b".", *(data[:size] for size in range(len(data)))):
        with pytest.raises(ValueError, match="member"):
            pickles.load(np.frombuffer(other, np.uint8), ["src"])


def test_a_given_tokenizer_must_have_the_languages(mill, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", sample_texts(20))
    symbols = {"control_symbol": ["<de>"], "user_symbol": ["<fr>"]}
    mill(source, tokenizer=None, vocab_size=600, out=tmp_path / "trained", **symbols)
    sources = [
        {"path": write_jsonl(tmp_path / f"{code}.jsonl", [code]), "language": code} for code in ("de", "fr", "ru")
    ]
    with pytest.raises(TokenmillError, match=r"lacks <ru>\."):
        mill(sources, tokenizer=tmp_path / "trained/tokenizer", format="nemo-tar")


@pytest.mark.parametrize("options", [{"format": "sentences"}, {"format": "arrow", "target": "en"}])
def test_other_formats_refuse_a_sources_language(mill, tmp_path, options):
    write_pairs(tmp_path / "in.jsonl", 2)
    with pytest.raises(TokenmillError, match="--language"):
        mill([{"path": tmp_path / "in.jsonl", "language": "fr"}], **options)
