"""From a name to a folder: kinds of tokenizer, caching, working offline, and mistakes."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from tests.helpers.builds import sample_texts
from tests.helpers.reference_tokenizers import (
    HUB,
    auto_tokenizer,
    encode,
    job_for,
    resolve,
    sentencepiece_model,
    styled_tokenizer,
)
from tokenmill.engine.core.errors import TokenmillError
from tokenmill.engine.tokenizers.loaded import reference_in
from tools.machine import free_port

WORKER = """
import sys
from tokenmill.engine.recipe.job import Folders, Job
from tokenmill.engine.recipe import Recipe
from tokenmill.engine.tokenizers.resolving import resolve_columns
from tokenmill.engine.tokenizers.settings import settings_by_column
from tokenmill.engine.tokenizers.encoder import Encoder
recipe = Recipe(sources="unused", tokenizer=sys.argv[1], out=sys.argv[2])
job = Job(recipe, Folders.of(recipe))
(tokenizer,) = resolve_columns(settings_by_column(job))
print(sorted({"numba", "tokenizers", "huggingface_hub"} & sys.modules.keys()))
print(Encoder(tokenizer, parse=False).encode([b"Hello"]).ids.values.tolist())
print(sorted({"torch", "transformers"} & sys.modules.keys()))
"""


def resolved(name, **options):
    return resolve(job_for(name, **options))[0]


def in_a_worker(name, out, **environment):
    command = [sys.executable, "-c", WORKER, name, out]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def words(tmp_path, vocab, **settings):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocab, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    for name, value in settings.items():
        setattr(tokenizer, name, value)
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=4)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path / "tokenizer.json"


def test_a_known_tokenizer_loads_no_heavy_library(tmp_path):
    resolved(HUB["bert-cased"], out=tmp_path / "first")
    result = in_a_worker(HUB["bert-cased"], tmp_path / "second")
    _, ids, heavy = result.stdout.splitlines()
    assert (ids, heavy) == ("[8667]", "[]")
    resolved(styled_tokenizer("qwen"))
    assert in_a_worker(styled_tokenizer("qwen"), tmp_path / "third").stdout.startswith("[]\n")


@pytest.mark.parametrize("network", ["switched off", "refusing", "silent"])
def test_a_fetched_tokenizer_works_offline(tmp_path, network):
    resolved(HUB["bert-cased"])
    auto_tokenizer(HUB["bert-cased"])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if network == "silent" else free_port()
        environment = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "NO_PROXY": "127.0.0.1"}
        if network == "switched off":
            environment |= {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(tmp_path / "user")}
        result = in_a_worker(HUB["bert-cased"], tmp_path / "out", **environment)
    assert "[8667]" in result.stdout, result.stderr


def test_offline_without_a_copy_says_what_to_do(tmp_path):
    result = in_a_worker("someone/something", tmp_path, HF_HUB_OFFLINE="1")
    assert "HF_HUB_OFFLINE is set. Run `tokenmill download`" in result.stderr


def test_the_folder_opens_with_auto_tokenizer_and_is_the_same_everywhere(tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    first, original = resolved(HUB["smollm2"]), auto_tokenizer(HUB["smollm2"])
    assert "tokenizer.json give different ids" in first.notes[0]
    assert not resolved(HUB["gpt2"]).notes
    copy = AutoTokenizer.from_pretrained(first.folder)
    assert copy.chat_template == original.chat_template
    assert copy.encode("In  2024<|im_end|>") == original.encode("In  2024<|im_end|>")
    assert not any(os.environ["HF_HOME"].encode() in data for data in contents(first.folder).values())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    second = resolved(HUB["smollm2"], out=tmp_path / "out", engine="reference")
    assert (second.fingerprint, contents(second.folder)) == (first.fingerprint, contents(first.folder))


def test_a_damaged_folder_is_made_again(tmp_path, monkeypatch):
    # A file in the way makes the user's cache unwritable, even for root.
    (tmp_path / "user").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    first = resolved(styled_tokenizer("qwen"), out=tmp_path)
    folder, sound = Path(first.folder), contents(first.folder)
    (folder / "tokenizer.json").write_bytes(sound["tokenizer.json"].replace(b"NFC", b"NFD"))
    (folder / "tokenmill.json").unlink()
    (folder / "stray").touch()
    for record in folder.parent.glob("*.verdict"):
        record.write_text(record.read_text()[:-5])
    assert resolved(styled_tokenizer("qwen"), out=tmp_path) == first
    assert contents(folder) == sound


def test_resolving_at_once_gives_one_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    job = job_for(sentencepiece_model("nemo-bpe"), out=tmp_path)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(resolve, [job] * 4)
    assert first[0].engine == "memo"
    assert others == [first] * 3


def test_a_swapped_tokenizer_is_noticed_and_a_moved_one_is_not(tmp_path):
    path = words(tmp_path, {"?": 0, "a": 1, "b": 2})
    before = resolved(path, eos=False)
    assert resolved(shutil.copy(path, tmp_path / "moved.json"), eos=False).identity == before.identity
    words(tmp_path, {"?": 0, "a": 2, "b": 1})
    assert resolved(path, eos=False).identity != before.identity
    assert encode(path, ["a b"], eos=False) == [[2, 1]]


def test_saved_truncation_and_padding_are_ignored(tmp_path):
    path = words(tmp_path, {"?": 0, "a": 1})
    assert encode(path, ["a " * 9, "a"], eos=False) == [[1] * 9, [1]]


def test_the_highest_id_is_not_the_vocabularys_size(tmp_path):
    tokenizer = resolved(words(tmp_path, {"?": 0, "a": 1, "far": 70_000}), eos=False)
    assert (tokenizer.vocab_size, tokenizer.highest_id) == (3, 70_000)


def test_where_a_bare_file_gets_its_eos(tmp_path):
    vocab = {"?": 0, "<s>": 1, "</s>": 2, "<end>": 3}
    with pytest.raises(TokenmillError, match=r"names no EOS or SEP.*--eos-token.*--no-eos"):
        resolved(words(tmp_path, vocab))
    around = tokenizers.processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    path = words(tmp_path, vocab, post_processor=around)
    tokenizer = resolved(path)
    assert (tokenizer.prefix, tokenizer.suffix, tokenizer.bos, tokenizer.eos) == ((1,), (2,), 1, 2)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "<end>"}}))
    assert resolved(path).eos == 3


def test_a_tokenizer_with_no_backend_runs_on_transformers(tmp_path):
    from transformers import ByT5Tokenizer

    ByT5Tokenizer().save_pretrained(tmp_path)
    tokenizer = resolved(tmp_path)
    assert (tokenizer.engine, tokenizer.suffix) == ("reference", (1,))
    assert encode(tmp_path, ["é</s>"], special_tokens="parse") == [[198, 172, 1]]
    assert encode(tmp_path, ["é</s>"]) == [[byte + 3 for byte in "é</s>".encode()]]


def test_a_tokenizers_own_code_runs_only_when_trusted(tmp_path, monkeypatch):
    from transformers import ByT5Tokenizer

    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    ByT5Tokenizer().save_pretrained(folder := tmp_path / "custom")
    (folder / "own.py").write_text(
        f"from transformers import ByT5Tokenizer\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class OwnTokenizer(ByT5Tokenizer): pass\n"
    )
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings |= {"tokenizer_class": "OwnTokenizer", "auto_map": {"AutoTokenizer": ["own.OwnTokenizer", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with pytest.raises(TokenmillError, match="--trust-remote-code"):
        resolved(folder)
    assert not (tmp_path / "ran").exists()
    assert encode(folder, ["a"], trust_remote_code=True) == [[100]]


def test_a_gpt2_vocabulary_and_merges():
    vocab, merges = (hf_hub_download(HUB["gpt2"], name) for name in ("vocab.json", "merges.txt"))
    texts = sample_texts(5)
    assert resolved(vocab, merges=merges).eos == 50256
    assert encode(vocab, texts, merges=merges) == auto_tokenizer(HUB["gpt2"])(texts).input_ids
    with pytest.raises(TokenmillError, match="--merges"):
        resolved(vocab)


@pytest.mark.parametrize("lowercase", [False, True])
def test_a_bert_vocabulary_follows_berts_original_code(lowercase, tmp_path):
    name = HUB["bert-uncased" if lowercase else "bert-cased"]
    vocab, auto = hf_hub_download(name, "vocab.txt"), auto_tokenizer(name)
    texts = [*sample_texts(5), "Naïve\x00 中文\u200d a\vb\x85c\u2028d\ufffd"]
    assert resolved(vocab, lowercase=lowercase).engine == "memo"
    assert encode(vocab, texts, lowercase=lowercase) == auto(texts, add_special_tokens=False).input_ids
    # Where the original differs from AutoTokenizer: long words, private-use characters and the final sigma.
    long, private, sigma = encode(vocab, ["a" * 150, "\ue000", "ΟΔΟΣ"], lowercase=lowercase)
    assert len(long) > 1
    assert private == [auto.unk_token_id]
    assert sigma == auto.encode("οδος" if lowercase else "ΟΔΟΣ", add_special_tokens=False)
    saved_on_windows = tmp_path / "vocab.txt"
    saved_on_windows.write_bytes(b"\xef\xbb\xbf" + Path(vocab).read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert resolved(saved_on_windows, lowercase=lowercase).identity == resolved(vocab, lowercase=lowercase).identity


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.json", None, "There is no tokenizer at"),
        ("tokenizer.json", b'{"model": ', "cannot be read as a tokenizer"),
        ("tokenizer.json", b"\xff\xfe{", "is not UTF-8"),
        ("spm.model", b"version 1\n", "not a SentencePiece model"),
        ("spm.model", b"", "not a SentencePiece model"),
        ("vocab.txt", b"a\n", "--lowercase or --no-lowercase"),
        ("", None, "holds no tokenizer"),
    ],
)
def test_a_bad_tokenizer_gets_a_short_message(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(TokenmillError, match=message):
        resolved(tmp_path / name)


@pytest.mark.parametrize("kind", ["gpt2", "bytes", "sentencepiece"])
def test_pieces_spell_the_text_from_a_copy_of_the_folder(kind, tmp_path):
    name = sentencepiece_model("llama2-bpe") if kind == "sentencepiece" else HUB.get(kind, kind)
    copy = shutil.copytree(resolved(name).folder, tmp_path / "copy")
    (ids,) = encode(name, ["A naïve 龘."])
    pieces = reference_in(copy, True).pieces(ids)
    assert len(pieces) == len(ids)
    assert "".join(pieces).strip() == "A naïve 龘."
    assert encode(copy, ["A naïve 龘."]) == [ids]
