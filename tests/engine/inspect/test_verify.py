import random
import subprocess
import sys

import pytest

from tests.helpers.builds import read_json, sample_texts, write_jsonl
from tokenmill.engine.core.files import checksum
from tokenmill.engine.inspect.verify import verify
from tokenmill.engine.storage.manifest import encode_json, own_checksum

DATA = "train/data_text_document"


def check(out, name):
    return next(each for each in verify(out).checks if each.name == name)


def rewrite(out, path, change):
    """Alter a file and make the manifest agree, as if the build itself had been wrong."""
    manifest = read_json(out, "manifest.json")
    if path:
        data = bytearray((out / path).read_bytes())
        change(data)
        (out / path).write_bytes(data)
        record = next(each for each in manifest["files"] + manifest["support_files"] if each["path"] == path)
        record.update(size=len(data), blocks=[[len(data), checksum(data)]])
    else:
        change(manifest)
    manifest["manifest_checksum"] = own_checksum(manifest)
    (out / "manifest.json").write_bytes(encode_json(manifest))


def test_one_flipped_bit_in_any_file_fails_and_names_it(mill, corpus, out, small_windows, cli):
    manifest = mill(corpus, validation=0.2)
    rng = random.Random(0)
    listed = [each["path"] for each in manifest["files"] + manifest["support_files"] if each["size"]]
    for name in listed * 3 + ["manifest.json"] * 100:
        sound = (out / name).read_bytes()
        flipped = bytearray(sound)
        flipped[rng.randrange(len(sound))] ^= 1 << rng.randrange(8)
        (out / name).write_bytes(flipped)
        assert name in cli("verify", out, status=1).output
        (out / name).write_bytes(sound)
    assert "is sound" in cli("verify", out).output


def test_missing_and_shortened_files_are_named(mill, corpus, out):
    mill(corpus)
    (out / f"{DATA}.idx").unlink()
    (out / f"{DATA}.bin").write_bytes(b"\0\0")
    problems = check(out, "checksums").problems
    assert problems[0].startswith(f"{DATA}.bin has 2 bytes")
    assert problems[1] == f"{DATA}.idx is missing."


@pytest.mark.parametrize(
    ("path", "change", "name", "message"),
    [
        (f"{DATA}.bin", lambda data: data.__setitem__(11, 2), "structure", "which its tokenizer lacks"),
        (f"{DATA}.idx", lambda data: data.__setitem__(34, data[34] ^ 1), "structure", f"{DATA}.idx"),
        (f"{DATA}.bin", lambda data: data.__setitem__(10, 33), "encoding", "corpus.jsonl, line 1."),
        (None, lambda manifest: manifest["inputs"][0]["tokens"].update(read=5), "ledger", "tokens came in"),
        (None, lambda manifest: manifest["splits"]["train"].update(documents=5), "ledger", "its splits have 5"),
    ],
)
def test_faults_that_checksums_cannot_see(mill, corpus, out, path, change, name, message):
    mill(corpus)
    rewrite(out, path, change)
    assert message in check(out, name).problems[0]


def test_a_text_in_two_splits_fails_with_both_places(mill, tmp_path, out, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.inspect.overlap._DOCUMENTS_PER_BUCKET", 16)
    texts = sample_texts(60)
    write_jsonl(tmp_path / "data" / "train.jsonl", ["Only here."])
    write_jsonl(tmp_path / "data" / "dev.jsonl", texts[:50] + texts[:5])
    write_jsonl(tmp_path / "data" / "test.jsonl", texts[49:])
    mill(tmp_path / "data", keep_splits=True)
    (problem,) = check(out, "splits").problems
    for words in ("validation and test: 1,", "dev.jsonl, line 50", "test.jsonl, line 1", "--dedup"):
        assert words in problem
    mill(tmp_path / "data", keep_splits=True, dedup=True)
    assert verify(out).ok


def test_changed_or_missing_inputs_are_said_but_do_not_fail(mill, corpus, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mill(corpus.name)
    monkeypatch.chdir(out)
    assert check(out, "encoding").detail.startswith("120 sampled documents match")
    corpus.write_bytes(corpus.read_bytes().replace(b"Document 0.7 ", b"Documenu 0.7 "))
    assert "1 more could not be compared: corpus.jsonl has changed" in check(out, "encoding").detail
    corpus.unlink()
    assert check(out, "encoding").status == "skipped"
    assert verify(out).ok


def test_a_folder_cannot_make_its_reader_run_code(mill, corpus, out, cli):
    def claim_remote_code(card):
        card[:] = card.replace(b'"remote_code": false', b'"remote_code": true')

    mill(corpus)
    rewrite(out, "tokenizer/tokenmill.json", claim_remote_code)
    assert "--trust-remote-code" in check(out, "encoding").detail
    assert "120 sampled documents match" in cli("verify", out, "--trust-remote-code").output


def test_files_that_a_trainer_would_glob_are_noted(mill, corpus, out):
    mill(corpus)
    (out / "train" / "old.bin").touch()
    assert "old.bin" in verify(out).notes[0]


def test_looking_imports_no_prefect(mill, corpus, out):
    mill(corpus)
    script = """
import sys
from tokenmill.cli import tokenmill
out, corpus = sys.argv[1:]
for arguments in ["verify", out], ["show", out, "0"], ["plan", corpus, "--out", out, "--tokenizer", "bytes"]:
    try:
        tokenmill(arguments)
    except SystemExit as stop:
        assert not stop.code
assert "prefect" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, out, corpus], check=True, capture_output=True)
