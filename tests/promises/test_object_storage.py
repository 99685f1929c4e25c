"""The promises, with the output and the cache on a real S3-compatible server."""

import json
import random
import shutil
import sys
from contextlib import suppress

import httpx
import pytest

from tests.helpers.builds import data_files, read_json, run_cli, sample_texts, wait_until, write_jsonl
from tests.helpers.layout import PRIVATE, cache_of
from tests.helpers.s3_server import s3_server
from tokenmill import Recipe, TokenmillError
from tokenmill.engine.core.files import decode_checked, encode_checked
from tokenmill.engine.core.retries import Interrupted
from tokenmill.engine.output.folder import open_output
from tokenmill.engine.recipe.job import Folders
from tokenmill.engine.storage.bucket import Bucket
from tools.machine import free_port

BIN = "train/data_text_document.bin"


@pytest.fixture(scope="module")
def server():
    import s3fs

    with s3_server() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield server
    s3fs.S3FileSystem.clear_instance_cache()


class Place:
    def __init__(self, server, mill, folder):
        self.files, self.out, self.mill, self.folder = server.files, server.new_bucket(), mill, folder
        self.source = write_jsonl(folder / "a.jsonl", sample_texts(60))

    def build(self, **options):
        return self.mill(self.source, **{"out": self.out, "work_dir": self.folder / "work", **options})

    def move_to_another_machine(self):
        shutil.rmtree(self.folder / "work")

    def stamps(self):
        found = self.files.find(self.out, detail=True)
        root = self.out.removeprefix("s3://") + "/"
        return {name.removeprefix(root): (each["ETag"], each["LastModified"]) for name, each in found.items()}

    def read(self, name):
        return self.files.cat_file(f"{self.out}/{name}")

    def write(self, name, content):
        self.files.pipe_file(f"{self.out}/{name}", content)

    def data(self):
        return {file["path"]: self.read(file["path"]) for file in json.loads(self.read("manifest.json"))["files"]}

    def computed(self, stage):
        return json.loads(self.read("run.json"))["stages"][stage]["computed"]

    def local(self, **options):
        self.mill(self.source, **options)
        return data_files(self.folder / "out")


@pytest.fixture
def place(server, mill, tmp_path):
    return Place(server, mill, tmp_path)


@pytest.fixture
def changes(monkeypatch):
    """Logs what is changed in the bucket, the lease aside. Set `stop` to cut the connection at that change."""

    class Log(list):
        stop = None

    def logged(method):
        def change(self, name, *arguments, **options):
            if "/claims/" not in name:
                if log.stop and log.stop(method.__name__, name):
                    log.stop = lambda *_: True
                    raise TokenmillError("cut off")
                log.append((method.__name__, name))
            return method(self, name, *arguments, **options)

        return change

    log = Log()
    for name in ("write", "join", "remove"):
        monkeypatch.setattr(Bucket, name, logged(getattr(Bucket, name)))
    return log


def test_a_bucket_gets_the_files_of_a_local_build_and_the_manifest_last(place, changes, tmp_path):
    manifest = place.build(validation=0.3)
    assert place.data() == place.local(validation=0.3)
    assert manifest == json.loads(place.read("manifest.json")) == read_json(tmp_path, "out", "manifest.json")
    local = {str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*") if path.is_file()}
    assert set(place.stamps()) == {path for path in local if not path.startswith(".")} | {f"{PRIVATE}/built"}
    assert [name for kind, name in changes if kind == "join"][-1] == "manifest.json"
    assert json.loads(place.read("run.json"))["usage"].count(place.out) == 2
    assert not list((tmp_path / "work").rglob("*.bin"))


@pytest.mark.prefect
def test_a_large_file_goes_up_in_pieces_and_a_failed_upload_resumes(place, changes, monkeypatch):
    monkeypatch.setattr("tokenmill.engine.output.bucket_folder.COMPONENT_SIZE", 6 << 20)
    monkeypatch.setattr("tokenmill.engine.storage.bucket._TRANSFER_SIZE", 5 << 20)
    write_jsonl(place.source, sample_texts(2000, 1) * 12)
    changes.stop = lambda kind, name: name.endswith("journal")
    with pytest.raises(TokenmillError, match="cut off"):
        place.build()
    large = [each["name"] for each in place.files.ls(f"{place.out}/{PRIVATE}/staging", True) if each["size"] == 6 << 20]
    assert len(large) >= 2
    place.files.pipe_file(large[0], bytes(6 << 20))
    changes.stop, uploaded, upload = None, [], Bucket.upload
    monkeypatch.setattr(Bucket, "upload", lambda *given: uploaded.append(given[-1]) or upload(*given))
    place.build()
    assert uploaded.count(6 << 20) == 1
    assert place.data() == place.local()


@pytest.mark.prefect
def test_another_machine_redoes_nothing(place, changes):
    cache = {"cache_dir": f"{place.out}-cache", "shard_size": "10kB"}
    place.build(**cache)
    place.move_to_another_machine()
    changes.clear()
    place.build(**cache)
    assert {name for _, name in changes} == {"run.json"}
    place.move_to_another_machine()
    place.build(**cache, validation=0.3)
    assert place.computed("tokenize") == 0
    assert place.data() == place.local(validation=0.3)


def test_a_damaged_cache_object_is_made_again(place):
    cache = {"cache_dir": f"{place.out}-cache", "shard_size": "10kB"}
    place.build(**cache)
    victim = place.files.find(cache["cache_dir"])[0]
    good = place.files.cat_file(victim)
    place.files.pipe_file(victim, b"x" + good[1:])
    place.move_to_another_machine()
    place.build(**cache, test=0.3)
    assert place.computed("tokenize") == 1 and place.files.cat_file(victim) == good
    assert place.data() == place.local(test=0.3)


@pytest.mark.parametrize("victim", [BIN, "manifest.json", f"{PRIVATE}/built"])
def test_a_damaged_object_is_mended(place, victim):
    place.build()
    good = place.data()
    place.write(victim, bytes(len(place.read(victim))))
    place.build()
    assert place.data() == good


def test_the_users_replacement_of_an_object_survives(place):
    place.build(validation=0.3)
    for name in (BIN, "validation/data_text_document.bin"):
        place.write(name, b"mine")
    place.build()
    assert place.data() == place.local()
    assert [place.read(name) for name in place.stamps() if "set-aside" in name or "validation/" in name] == [
        b"mine"
    ] * 2


def test_the_commit_outlasts_a_server_that_is_briefly_busy(place, monkeypatch):
    join, faults = Bucket.join, [Interrupted("busy")]

    def flaky(*arguments):
        if faults:
            raise faults.pop()
        join(*arguments)

    monkeypatch.setattr(Bucket, "join", flaky)
    place.build()
    assert place.data() == place.local() and not faults


def test_foreign_objects_survive_and_the_old_builds_do_not(place):
    place.write(BIN, b"theirs")
    with pytest.raises(TokenmillError, match=f"{place.out}/{BIN} is in the way"):
        place.build()
    assert place.read(BIN) == b"theirs"
    place.build(files=2)
    place.build(files=3)
    assert {name for name in place.stamps() if name.startswith("train/")} == {*place.data(), BIN}
    with pytest.raises(TokenmillError, match="named 'data'"):
        place.build(name="other")


@pytest.mark.parametrize("seed", range(6))
def test_a_cut_commit_leaves_a_whole_build_or_none_and_any_machine_finishes_it(place, changes, seed):
    place.build(files=2)
    old, new = place.data(), place.local(validation=0.3)
    changes.clear()
    point = random.Random(seed).randrange(seed * 5, seed * 5 + 5)
    changes.stop = lambda *_: len(changes) >= point
    with pytest.raises(TokenmillError, match="cut off"):
        place.build(validation=0.3)
    if "manifest.json" in place.stamps():
        assert place.data() in (old, new)
    else:
        assert f"{PRIVATE}/journal" in place.stamps()
    changes.stop = None
    place.move_to_another_machine()
    place.build(validation=0.3)
    assert place.data() == new
    assert {name for name in place.stamps() if name.startswith(("train/", "validation/"))} == set(new)


def test_a_commit_that_format_version_1_left_unfinished_is_finished(place, changes):
    changes.stop = lambda kind, name: kind == "join"
    with pytest.raises(TokenmillError, match="cut off"):
        place.build()
    changes.stop = None
    journal = decode_checked(place.read(f"{PRIVATE}/journal").decode(), dict)
    old = {name: journal[name] for name in ("built", "removals", "set_aside")}
    old["moves"] = dict.fromkeys(journal["moves"], (0, 0))
    pieces = {path: uploaded for path, (_, _, uploaded) in journal["moves"].items()}
    place.write(f"{PRIVATE}/journal", encode_checked({"journal": old, "pieces": pieces}).encode())
    place.move_to_another_machine()
    recipe = Recipe(sources=place.source, tokenizer="bytes", out=place.out, work_dir=place.folder / "work")
    with open_output(Folders.of(recipe)):
        assert f"{PRIVATE}/journal" not in place.stamps()
    assert place.data() == place.local()


@pytest.mark.parametrize("folder", ["/out", ""])
def test_output_inside_the_source_prefix_is_never_read_as_input(place, folder):
    place.write("a.jsonl", place.source.read_bytes())
    options = {"out": place.out + folder, "cache_dir": f"{place.out}/cache", "work_dir": place.folder / "work"}
    first = place.mill(place.out, format="sentences", **options)
    assert place.mill(place.out, format="sentences", **options) == first


def test_a_prefix_that_another_machine_holds_is_refused(place):
    elsewhere = Folders.of(Recipe(sources="a", tokenizer="bytes", out=place.out, work_dir=place.folder / "elsewhere"))
    with open_output(elsewhere), pytest.raises(TokenmillError, match=f"{place.out} is busy"):
        place.build()


def test_mistakes_are_short_messages(place, machine):
    arguments = ("build", "a.jsonl", "--tokenizer", "bytes", "--work-dir", "work", "--out")
    said = machine.run(*arguments, place.out, status=1, AWS_SECRET_ACCESS_KEY="hunter2")
    assert "access was refused" in said and "hunter2" not in said and len(said.splitlines()) == 1
    said = machine.run(*arguments, "s3://key:hunter2@bucket/out", status=1)
    assert "credentials in the environment" in said and "hunter2" not in said


def test_google_cloud_storage_gets_the_same_files(machine, prefect_url):
    pytest.importorskip("gcp_storage_emulator")
    url = f"http://127.0.0.1:{(port := free_port())}"
    machine.environment |= {
        "PREFECT_API_URL": prefect_url,
        "STORAGE_EMULATOR_HOST": url,
        # Without these, gcsfs would look for credentials and for the bucket's type at Google.
        "FSSPEC_GCS_TOKEN": "anon",
        "NO_GCE_CHECK": "true",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    }
    start = ("start", "--host", "127.0.0.1", "--port", port, "--default-bucket", "tests", "--in-memory", "--quiet")
    machine.start("-m", "gcp_storage_emulator", *start, command=[sys.executable])

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(url)

    wait_until(is_up)
    build = ("build", "a.jsonl", "--tokenizer", "bytes", "--out")
    machine.run(*build, "gs://tests/out", "--cache-dir", "gs://tests/cache", "--work-dir", "work")
    machine.run(*build, "local")
    for name, content in data_files(machine.folder / "local").items():
        assert httpx.get(f"{url}/tests/out/{name}").content == content


def test_clean_frees_the_working_folder_and_leaves_the_build(place):
    place.build()
    before = place.data()
    assert any((cache_of(folder) / "store").exists() for folder in place.folder.glob("work/*"))
    run_cli("clean", place.out, "--work-dir", place.folder / "work")
    assert not any((cache_of(folder) / "store").exists() for folder in place.folder.glob("work/*"))
    place.build()
    assert (place.data(), place.computed("tokenize")) == (before, 0)
