import json
import pickle
import shutil
import tarfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer

from tests.helpers.builds import read_json, sample_texts
from tests.helpers.layout import PRIVATE
from tokenmill import TokenmillError
from tokenmill.compat import MTDataPreproc, nemo_mt

BERT = "google-bert/bert-base-cased"
SOURCES = [" ".join(text.split()[: 4 + number % 15]) for number, text in enumerate(sample_texts(200))] + [""]
TARGETS = [line.upper() for line in SOURCES[:-1]] + ["ALONE"]


@pytest.fixture
def config(tmp_path):
    for name, lines in (("a b.src", SOURCES), ("a b.tgt", TARGETS)):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    files = {"src_file_name": str(tmp_path / "a b.src"), "tgt_file_name": str(tmp_path / "a b.tgt")}
    return {
        "preproc_out_dir": str(tmp_path / "out"),
        "train_ds": {**files, "use_tarred_dataset": True, "tokens_in_batch": 1024, "num_batches_per_tarfile": 5},
        "validation_ds": {"src_file_name": "???"},
        "encoder_tokenizer": {"library": "sentencepiece", "vocab_size": 400, "bpe_dropout": None},
        "decoder_tokenizer": {"library": "sentencepiece", "vocab_size": 300},
    }


def rows_in(tars, *pads):
    """Every row of every batch, without its padding."""
    rows = Counter()
    for path in tars:
        with tarfile.open(path) as tar:
            for batch in (pickle.load(tar.extractfile(member)) for member in tar):
                sides = [
                    [tuple(row[row != pad]) for row in side] for side, pad in zip(batch.values(), pads, strict=True)
                ]
                rows.update(zip(*sides, strict=True))
    return rows


def framed(encode, lines, bos=1, eos=2):
    return [(bos, *encode(line), eos) for line in lines]


def test_from_raw_text_to_tars_for_every_rank(config, tmp_path):
    cfg = OmegaConf.create(config)
    OmegaConf.set_struct(cfg, True)
    trainer = SimpleNamespace(num_nodes=2, num_devices=2, node_rank=1, local_rank=1)
    done = MTDataPreproc(cfg, trainer)

    model = str(tmp_path / "out/shared_tokenizer.400.BPE.model")
    assert done.cfg is cfg and (done.global_rank, done.world_size) == (3, 4)
    assert cfg.encoder_tokenizer.tokenizer_model == cfg.decoder_tokenizer.tokenizer_model == model
    assert cfg.train_ds.metadata_file == [str(tmp_path / "out/metadata.tokens.1024.json")]
    names = [f"parallel.batches.tokens.1024.{number}.tar" for number in range(len(done.train_tar_files))]
    assert done.train_tar_files == [str(tmp_path / "out" / name) for name in names] and len(names) % 4 == 0
    encode = SentencePieceProcessor(model_file=model).encode
    assert rows_in(done.train_tar_files, 3, 3) == Counter(
        zip(framed(encode, SOURCES), framed(encode, TARGETS), strict=True)
    )

    # A second start finds everything there.
    stamps = [Path(path).stat().st_mtime_ns for path in (model, *done.train_tar_files)]
    MTDataPreproc(config, trainer)
    assert stamps == [Path(path).stat().st_mtime_ns for path in (model, *done.train_tar_files)]
    assert MTDataPreproc(cfg).train_metadata_file == cfg.train_ds.metadata_file


def test_a_tokenizer_for_each_side_with_cleaning_and_right_to_left(config, tmp_path):
    config |= {
        "shared_tokenizer": False,
        "encoder": {"model_name": BERT},
        "encoder_tokenizer": {"library": "huggingface"},
    }
    config["decoder_tokenizer"] |= {"r2l": True, "special_tokens": {"sep_token": "<sep>", "pad_token": "<pad>"}}
    config["train_ds"]["max_seq_length"] = 30
    done = MTDataPreproc(config)

    assert done.encoder_tokenizer_model is None
    processor = SentencePieceProcessor(model_file=str(tmp_path / "out/tokenizer.decoder.300.BPE.model"))
    assert processor.id_to_piece(4) == "<sep>"
    bert = AutoTokenizer.from_pretrained(BERT)
    pairs = zip(
        map(tuple, bert(SOURCES).input_ids), framed(lambda line: processor.encode(line)[::-1], TARGETS), strict=True
    )
    short = [pair for pair in pairs if max(map(len, pair)) <= 30]
    assert 0 < len(short) < len(SOURCES) and rows_in(done.train_tar_files, 0, 3) == Counter(short)
    ledger = read_json(tmp_path, f"out/{PRIVATE}/parallel/manifest.json")["documents"]
    assert ledger["dropped"] == {"too_many_tokens": len(SOURCES) - len(short)}
    assert done.decoder_tokenizer.text_to_ids("THE CODE") == processor.encode("THE CODE")[::-1]


def test_a_folder_and_a_symbol_for_each_language(config, tmp_path):
    source, target = config["train_ds"]["src_file_name"], config["train_ds"]["tgt_file_name"]
    config |= {"multilingual": True, "src_language": ["de", "fr"]}
    config["train_ds"] |= {"src_file_name": [source, target], "tgt_file_name": [target, target]}
    done = MTDataPreproc(config)
    folders = [tmp_path / "out" / language for language in ("de", "fr")]
    assert config["train_ds"]["metadata_file"] == [str(folder / "metadata.tokens.1024.json") for folder in folders]
    assert done.encoder_tokenizer.tokens_to_ids(["<de>", "<fr>"]) == [4, 5]
    assert all(source == target for source, target in rows_in(folders[1].glob("*.tar"), 3, 3))


def test_a_model_that_nemo_trained_earlier_is_kept(config, tmp_path, spm_without_pad):
    (tmp_path / "out").mkdir()
    model = shutil.copy(spm_without_pad, tmp_path / "out/shared_tokenizer.400.BPE.model")
    with pytest.raises(TokenmillError, match=r"no pad id\. Set sentencepiece_legacy"):
        MTDataPreproc(config)
    assert model.read_bytes() == spm_without_pad.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ({"tokenizer_name": "byte-level"}, (257, 258, 256, 259)),
        ({"tokenizer_name": "sentencepiece", "tokenizer_legacy": True}, (1, 2, 300, 301)),
        ({"tokenizer_name": "megatron", "model_name": "megatron-bert-cased", "r2l": True}, (101, 102, 0, 28996)),
    ],
)
def test_tokenizer_objects(spm_without_pad, arguments, ids):
    arguments = {"tokenizer_model": spm_without_pad, **arguments}
    both = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in arguments.items()}
    tokenizer = pickle.loads(pickle.dumps(MTDataPreproc.get_enc_dec_tokenizers(**both)[1]))
    assert (tokenizer.bos_id, tokenizer.eos_id, tokenizer.pad_id, tokenizer.vocab_size) == ids
    text = "the object is called"
    assert tokenizer.ids_to_text([tokenizer.bos_id, *tokenizer.text_to_ids(text), tokenizer.pad_id]) == text
    assert tokenizer.tokens_to_text(tokenizer.text_to_tokens(text)) == text
    assert tokenizer.token_to_id(*tokenizer.ids_to_tokens([tokenizer.pad_id])) == tokenizer.pad_id


def test_monolingual_with_one_of_nemos_tokenizers(config, tmp_path, spm_without_pad):
    processor = SentencePieceProcessor(model_file=str(spm_without_pad))
    nemos = SimpleNamespace(tokenizer=processor, legacy=True)
    source, out = config["train_ds"]["src_file_name"], tmp_path / "mono"
    tars, metadata = MTDataPreproc.preprocess_monolingual_dataset(
        False, source, out, nemos, 8, 1, 512, 50, 4, "lm", 0, 1
    )
    assert (tars[0], metadata) == (str(out / "lm-batches.tokens.512.1.tar"), str(out / "metadata.json"))
    assert json.loads(Path(metadata).read_text())["num_batches"] > len(tars)
    assert rows_in(tars, 300) == Counter(zip(framed(processor.encode, SOURCES)))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.train_ds.tokens_in_bach=5", "is not in"),
        ("model.preproc_out_dir", "KEY=VALUE"),
        ("~model.preproc_out_dir", "needs model.preproc_out_dir"),
        ("model.preproc_out_dir=${nowhere}", "nowhere"),
        ("model.encoder_tokenizer.library=yttm", "library must be"),
        ("model.encoder_tokenizer.library=byte-level", "shared_tokenizer=false"),
        ("model.encoder_tokenizer.vocab_size=null", "needs its vocab_size"),
        ("model.train_ds.src_file_name=???", "needs model.train_ds.src_file_name"),
        ("model.train_ds.src_file_name=[a,b]", "equally long"),
    ],
)
def test_mistakes_in_the_configuration(config, tmp_path, override, message):
    OmegaConf.save({"model": config}, tmp_path / "a.yaml")
    with pytest.raises(TokenmillError, match=message):
        nemo_mt.main([str(tmp_path / "a.yaml"), override])


def test_the_command_reads_overrides_references_and_the_world_size(config, tmp_path, capsys):
    config["preproc_out_dir"] = "${root}/made"
    OmegaConf.save({"root": str(tmp_path), "model": config, "trainer": {"devices": [0, 1, 2]}}, tmp_path / "a.yaml")
    libraries = [f"model.{side}_tokenizer.library=byte-level" for side in ("encoder", "decoder")]
    nemo_mt.main(
        [
            str(tmp_path / "a.yaml"),
            "model.train_ds.tokens_in_batch=4000",
            "+model.train_ds.tar_file_prefix=x",
            *libraries,
        ]
    )
    tars = list(tmp_path.glob("made/x.batches.tokens.4000.*.tar"))
    assert len(tars) % 3 == 0 and rows_in(tars, 256, 256).total() == len(SOURCES)
    assert f"model.train_ds.metadata_file=[{tmp_path}/made/metadata.tokens.4000.json]" in capsys.readouterr().out


@pytest.mark.parametrize("trainer", [{"world_size": 6}, {"num_nodes": 2, "num_devices": 3}])
def test_a_trainer_needs_only_its_size(trainer):
    done = MTDataPreproc({}, SimpleNamespace(**trainer))
    assert (done.global_rank, done.world_size) == (0, 6)


@pytest.mark.parametrize(
    ("languages", "folder"), [("src_language: no", "out"), ("{src_language: [no], multilingual: true}", "out/no")]
)
def test_norwegian_needs_no_quotes(config, tmp_path, languages, folder):
    config |= {f"{side}_tokenizer": {"library": "byte-level"} for side in ("encoder", "decoder")}
    if "multilingual" in languages:
        config["train_ds"] |= {name: [config["train_ds"][name]] for name in ("src_file_name", "tgt_file_name")}
    done = MTDataPreproc(OmegaConf.merge(config, OmegaConf.create(languages)))
    assert Path(done.train_metadata_file).parent == tmp_path / folder
