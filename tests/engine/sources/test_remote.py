"""URLs and buckets: retries, resumed transfers, checks, and builds without a network."""

import base64
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

from tests.helpers.builds import byte_ids, read_megatron, run_cli, sample_texts, stage_counts, wait_until
from tests.helpers.http_servers import GoogleHandler, serving
from tests.helpers.layout import store_entries
from tests.helpers.s3_server import KEY, SECRET, s3_server
from tests.helpers.source_files import SHAPES, job_for, jsonl, put, rows_of
from tokenmill.engine.core.errors import TokenmillError, TransientError
from tokenmill.engine.sharding.groups import uncut_shards
from tokenmill.engine.sources.download import fetch
from tokenmill.engine.sources.listing.source import list_source

TEXTS = sample_texts(100)
DATA = jsonl(rows_of(TEXTS))
BOTH_WAYS = pytest.mark.parametrize("streaming", [False, True], ids=["downloaded", "streamed"])


@BOTH_WAYS
@pytest.mark.parametrize(
    "name", ["a.jsonl.zst", "indented.json", "a.csv", "groups.parquet", "stream.arrow", "a.feather"]
)
def test_any_shape_at_a_url(name, streaming, web, read):
    web.files[f"/a b/{name}"] = SHAPES[name](rows_of(TEXTS))
    assert read(f"{web.url}/a b/{name}?download=true", streaming=streaming).texts == TEXTS


@BOTH_WAYS
@pytest.mark.parametrize("ranges", [True, False])
def test_passing_faults_are_retried_and_resumed(ranges, streaming, web, read, no_waiting):
    web.files["/a.jsonl"], web.ranges, web.faults = DATA, ranges, [429, "hang up", 503, "hang up"]
    assert read(f"{web.url}/a.jsonl", streaming=streaming).texts == TEXTS
    assert no_waiting.count(7) == 2
    assert not ranges or web.sent == len(DATA) + 1


def test_a_partial_file_is_kept_for_the_next_try_unless_it_is_damaged(web, read, no_waiting, tmp_path):
    for name in ("intact", "damaged"):
        web.files[f"/{name}.jsonl"], web.faults, web.sent = DATA, ["hang up", *[503] * 5], 0
        with pytest.raises(TransientError, match="503"):
            read(f"{web.url}/{name}.jsonl")
        [partial] = tmp_path.rglob("*.partial")
        if name == "damaged":
            partial.write_bytes(partial.read_bytes().upper())
        assert read(f"{web.url}/{name}.jsonl").texts == TEXTS
        assert web.sent == 2 + len(DATA) + (name == "damaged") * (len(DATA) // 2)


@pytest.mark.parametrize("status", [401, 404])
def test_a_refusal_fails_at_once(status, web, read):
    web.files["/a.jsonl"] = status
    with pytest.raises(TokenmillError, match=f"a.jsonl: the server answered {status}"):
        read(f"{web.url}/a.jsonl")
    assert len(web.requests) == 1


def test_two_versions_are_never_spliced(web, read, no_waiting):
    def replace_it():
        web.files["/a.jsonl"] = DATA.replace(b"Document", b"DOCUMENT")
        return "hang up"

    web.files["/a.jsonl"], web.faults = DATA, [replace_it]
    assert read(f"{web.url}/a.jsonl").texts == [text.replace("Document", "DOCUMENT") for text in TEXTS]


def test_a_file_without_a_version_is_fetched_every_time(web, read):
    web.headers = {"ETag": None}
    for text in ("one", "two"):
        web.files["/a.txt"] = text.encode()
        assert read(f"{web.url}/a.txt").texts == [text]


def test_what_cannot_be_checked_needs_a_checksum(web, read):
    web.files["/a.jsonl"], web.ranges, web.headers = DATA, False, {"Content-Length": None}
    source = {"path": f"{web.url}/a.jsonl"}
    with pytest.raises(TokenmillError, match="does not say how long"):
        read(source)
    with pytest.raises(TokenmillError, match="does not have the sha256"):
        read(source | {"sha256": "0" * 64})
    assert read(source | {"sha256": hashlib.sha256(DATA).hexdigest()}).texts == TEXTS


def test_a_login_page_is_not_data(web, read):
    web.files["/a.txt"], web.headers = b"<html>Log in</html>", {"Content-Type": "text/html"}
    with pytest.raises(TokenmillError, match="gives a web page"):
        read(f"{web.url}/a.txt")


def test_a_password_goes_to_its_own_server_only(web, read, monkeypatch):
    monkeypatch.setenv("PASSWORD", "p/w")
    with serving() as other:
        web.files |= {"/a.jsonl": "/moved", "/moved": f"{other.url}/file"}
        other.files["/file"] = DATA
        assert read(web.url.replace("://", "://me:${PASSWORD}@") + "/a.jsonl").texts == TEXTS
    assert {headers["Authorization"] for _, headers in web.requests} == {
        "Basic " + base64.b64encode(b"me:p/w").decode()
    }
    assert not any("Authorization" in headers for _, headers in other.requests)


def test_no_credential_is_stored_or_logged_and_a_new_signature_fetches_nothing(web, mill, tmp_path, capfd, caplog):
    web.files["/a.jsonl"] = DATA
    url = web.url.replace("://", "://me:hunter2@") + "/a.jsonl?X-Amz-Signature=hunter3"
    manifest = mill(url)
    assert manifest["inputs"][0]["source"] == f"{web.url}/a.jsonl"
    assert read_megatron(tmp_path / "out") == byte_ids(TEXTS)
    web.sent = 0
    mill(url + "4")
    assert (web.sent, stage_counts(tmp_path / "out", "tokenize")) == (1, (0, 1))
    with pytest.raises(TokenmillError) as refusal:
        mill(url.replace("a.jsonl", "gone.jsonl"))
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"hunter" not in stored + f"{capfd.readouterr()}{caplog.text}{refusal.value}".encode()


def test_a_damaged_download_is_fetched_again(web, mill, tmp_path):
    web.files["/a.jsonl"] = DATA
    mill(f"{web.url}/a.jsonl")
    [copy] = [path for path in tmp_path.rglob("downloads/*/*") if path.stat().st_size == len(DATA)]
    copy.write_bytes(DATA.replace(b"Document", b"DOCUMENT"))
    mill(f"{web.url}/a.jsonl", min_chars=1)
    assert read_megatron(tmp_path / "out") == byte_ids(TEXTS)


def test_a_moved_folder_is_rebuilt_from_its_download(web, mill, tmp_path):
    web.files["/a.jsonl"] = DATA
    mill(f"{web.url}/a.jsonl")
    moved, web.sent = (tmp_path / "out").rename(tmp_path / "moved"), 0
    mill(f"{web.url}/a.jsonl", out=moved, min_chars=2)
    assert read_megatron(moved) == byte_ids(TEXTS)
    assert web.sent < len(DATA)


def test_only_the_latest_download_is_kept(web, mill, tmp_path):
    for data in (DATA, DATA * 2):
        web.files["/a.jsonl"] = data
        mill(f"{web.url}/a.jsonl")
        assert [path.read_bytes() for path in tmp_path.rglob("downloads/*/copy")] == [data]


def test_tokenizing_starts_before_the_last_download_ends(web, mill, tmp_path):
    web.files |= {"/a.jsonl": DATA, "/b.jsonl": DATA[: DATA.index(b"\n")]}

    class Slow(web.RequestHandlerClass):
        def send_file(self, data, headers=()):
            if self.path == "/b.jsonl" and "Range" not in self.headers:
                wait_until(lambda: store_entries(tmp_path / "out"), 50)
            super().send_file(data, headers)

    web.RequestHandlerClass = Slow
    mill([f"{web.url}/a.jsonl", f"{web.url}/b.jsonl"])
    assert [path for path, _ in web.requests].count("/b.jsonl") == 2
    assert read_megatron(tmp_path / "out") == byte_ids([*TEXTS, TEXTS[0]])


def test_download_then_build_without_a_network(mill, tmp_path, no_waiting):
    with serving() as web:
        web.files["/a.jsonl"] = DATA
        url = f"{web.url}/a.jsonl"
        assert "Fetched" in run_cli("download", url, "--tokenizer", "bytes", "--out", tmp_path / "out").stdout
    mill(url)
    assert read_megatron(tmp_path / "out") == byte_ids(TEXTS)
    with pytest.raises(TokenmillError, match=r"cannot reach.*tokenmill download"):
        mill(f"{web.url}/other.jsonl")


@pytest.mark.prefect
def test_streaming_keeps_nothing_and_stops_at_the_limit(web, mill, tmp_path):
    web.files["/a.jsonl"] = DATA * 800
    manifest = mill(f"{web.url}/a.jsonl", streaming=True, limit=150, shard_size="20kB")
    assert read_megatron(tmp_path / "out") == byte_ids((TEXTS * 2)[:150])
    assert (manifest["documents"]["read"], web.delivered) == (150, 1)  # The transfer was never finished.
    assert not [
        path for path in tmp_path.rglob("*") if path.is_file() and {"spool", "downloads"} & {*path.parent.parent.parts}
    ]
    web.requests.clear()
    mill(f"{web.url}/a.jsonl", streaming=True, limit=150, shard_size="20kB", shuffle=True)
    assert len(web.requests) == 1


@BOTH_WAYS
def test_googles_client_against_a_stand_in(streaming, read, monkeypatch):
    with serving(GoogleHandler) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        monkeypatch.setenv("NO_GCE_CHECK", "true")
        for scheme in ("gs", "gcs"):
            monkeypatch.setitem(fsspec.config.conf, scheme, {"token": "anon", "endpoint_url": server.url})
        server.files |= {"in/a.jsonl": DATA, "in/b.txt": b"more"}
        assert read("gs://bucket/in", streaming=streaming).texts == [*TEXTS, "more"]
        assert read("gs://bucket/in/b.txt", streaming=streaming).texts == ["more"]
        with pytest.raises(TokenmillError, match="no such file"):
            read("gs://bucket/in/c.txt")


@pytest.fixture(scope="module")
def running_s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    for name, value in running_s3.environment.items():
        monkeypatch.setenv(name, value)
    return running_s3


@BOTH_WAYS
def test_files_folders_and_globs_in_a_bucket(streaming, s3, read):
    bucket = s3.new_bucket()
    for name, texts in {"a.jsonl.gz": TEXTS[:50], "sub/groups.parquet": TEXTS[50:], "test.jsonl": ["held out"]}.items():
        s3.files.pipe_file(f"{bucket}/{name}", SHAPES.get(name.removeprefix("sub/"), jsonl)(rows_of(texts)))
    s3.files.pipe_file(f"{bucket}/README.md", b"About")
    assert read(bucket, streaming=streaming).texts == TEXTS
    assert read(f"{bucket}/**/*.parquet", streaming=streaming).texts == TEXTS[50:]
    for text in ("one", "two"):
        s3.files.pipe_file(f"{bucket}/a.txt", text.encode())
        assert read(f"{bucket}/a.txt", streaming=streaming).texts == [text]


def test_a_bucket_builds_and_its_refusals_say_what_to_do(s3, mill, tmp_path, read):
    bucket = s3.new_bucket()
    s3.files.pipe_file(f"{bucket}/a.de", b"ja\nnein\n")
    assert read(f"{bucket}/a.de", target=put(tmp_path / "a.en", "yes\nno\n")).rows == [("ja", "yes"), ("nein", "no")]
    s3.files.pipe_file(f"{bucket}/a.jsonl", DATA)
    manifest = mill(bucket.replace("://", f"://{KEY}:{SECRET}@"))
    assert (read_megatron(tmp_path / "out"), SECRET in str(manifest)) == (byte_ids(TEXTS), False)
    with pytest.raises(TokenmillError, match="no such file"):
        read(f"{bucket}/b.jsonl")
    with pytest.raises(TokenmillError, match=r"access was refused.*AWS_ACCESS_KEY_ID") as refusal:
        read(bucket.replace("://", f"://{KEY}:wrong/secret@"))
    assert "wrong" not in str(refusal.value)


def test_a_checksum_that_would_go_unchecked_is_refused(web, read, tmp_path):
    with pytest.raises(TokenmillError, match="sha256 is checked only"):
        read({"path": put(tmp_path / "a.jsonl", DATA), "sha256": "0" * 64})
    with pytest.raises(TokenmillError, match="--streaming cannot check the sha256"):
        read({"path": f"{web.url}/a.jsonl", "sha256": "0" * 64}, streaming=True)


@pytest.mark.parametrize("headers", [{}, {"ETag": None}])
def test_two_sources_can_fetch_one_file_at_once(headers, web, tmp_path):
    job, both = job_for(tmp_path / "out", [f"{web.url}/a.jsonl"] * 2), threading.Barrier(2, timeout=20)
    web.headers = headers
    for data in (DATA, DATA * 2):
        web.files["/a.jsonl"], web.faults = data, [lambda: str(both.wait())] * 2
        shards = [next(uncut_shards(job, number, list_source(job, number))) for number in range(2)]
        with ThreadPoolExecutor(2) as pool:
            results = pool.map(lambda shard: fetch(shard.download, shard.remote_files), shards)
            copies = {job.folders.cache / fetched.copies[0][0] for fetched in results}
        assert {path.read_bytes() for path in copies} == {data}
        assert not list(tmp_path.rglob("*.partial"))
