"""The real Hub clients, against a loopback Hub that masks, limits and fails as the real one does."""

import gzip
import hashlib
import json
import os
import shutil
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import pytest
import tokenizers
from msgspec import structs

from tests.engine.sources.test_hub import DATA_SETS, PLAIN, TEXTS, environment, set_environment
from tests.helpers.builds import run_cli
from tests.helpers.http_servers import HubHandler, serving
from tests.helpers.layout import PRIVATE
from tests.helpers.reference_tokenizers import resolve
from tests.helpers.source_files import job_for, jsonl, put, read_all, rows_of
from tokenmill.engine.core.disk import read_checked
from tokenmill.engine.core.errors import TokenmillError, TransientError
from tokenmill.engine.core.files import encode_checked
from tokenmill.engine.pipeline.planning import space
from tokenmill.engine.pipeline.planning.plan import make_plan
from tokenmill.engine.pipeline.resolve import with_tokenizers
from tokenmill.engine.sources.backends.base import Found
from tokenmill.engine.sources.listing.source import list_source
from tokenmill.runtime.workers.local import LocalWorkers

LARGE = gzip.compress(jsonl(rows_of(TEXTS)))
SPENT = 402, {"X-Error-Code": "EgressLimitReached"}
LIMITED = 429, {"RateLimit": '"api";r=0;t=200', "RateLimit-Policy": '"fixed window";"api";q=500;w=300'}
TOKENIZER = {
    "tokenizer.json": tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "c": 2}, [])).to_str().encode(),
    "tokenizer_config.json": json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "c"}).encode(),
    "chat_template.jinja": b"{{ messages }}",
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(HubHandler) as server, closing(LocalWorkers(1)) as process:
        home = tmp_path_factory.mktemp("hf")
        impatient = {"HF_XET_CLIENT_RETRY_MAX_ATTEMPTS": "1", "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms"}
        variables = environment(server, home) | impatient | {"XDG_CACHE_HOME": str(home), "HF_HUB_DISABLE_XET": "0"}
        process.run("compute", set_environment, variables)
        yield server, process


@pytest.fixture
def hub(client):
    server = client[0]
    server.files = DATA_SETS | {"org/xet": {"main": {"a.jsonl.gz": LARGE}}}
    server.requests, server.faults, server.refuse = [], [], lambda request: None
    return server


@pytest.fixture
def run(client, tmp_path):
    """`run(work, name)` calls `work(job)` in the clients' process, which writes down its waits and skips them."""

    def call(work, name, token="", **options):
        job = job_for(tmp_path / "out", f"hf://datasets/{name}", **{"hub_cache_dir": tmp_path / "hub"} | options)
        return client[1].run("compute", _without_waits, work, job, token, tmp_path / "waits")

    return call


def _without_waits(work, job, token, log):
    def wait(seconds):
        with log.open("a") as file:
            print(seconds, file=file)

    os.environ["HF_TOKEN"] = token
    with mock.patch("tokenmill.engine.core.retries.sleep", wait), mock.patch.object(time, "sleep", wait):
        return work(job)


def until_waited(tmp_path, applies):
    """A rate limit whose window ends once the client has waited for the rest of it."""

    def refuse(request):
        waits = (tmp_path / "waits").read_text().split() if (tmp_path / "waits").exists() else []
        return LIMITED if applies(request) and sum(map(float, waits)) < 200 else None

    return refuse


def files_in(folder):
    return sorted(path.name for path in folder.glob("*/blobs/*"))


@pytest.mark.parametrize("streaming", [False, True])
def test_a_try_without_access_does_not_harm_the_next(streaming, run, hub, tmp_path):
    with pytest.raises(TokenmillError, match="is gated"):
        run(read_all, "org/gated/data", streaming=streaming)
    assert not list(tmp_path.glob(f"hub/{PRIVATE}/*"))
    assert run(read_all, "org/gated/data", "hf_granted", streaming=streaming).texts == TEXTS


def _read_offline(job):
    with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
        return read_all(job)


@pytest.mark.parametrize("read", [read_all, _read_offline])
def test_a_listing_that_was_saved_with_masked_checksums_heals(read, run, hub, tmp_path):
    run(read_all, "org/gated/data", "hf_granted")
    (saved,) = tmp_path.glob(f"hub/{PRIVATE}/*")
    sound, masked = saved.read_text(), read_checked(saved, Found)
    for entry in masked.entries:
        entry.file = structs.replace(entry.file, signature="sha256:" + "*" * 64, checksum="sha256:" + "*" * 64)
    saved.write_text(encode_checked(masked))
    assert run(read, "org/gated/data", "hf_granted").texts == TEXTS
    assert read is _read_offline or saved.read_text() == sound


@pytest.mark.parametrize("status", [400, 403, 404, 500])
def test_a_file_arrives_though_xet_fails(status, run, hub, tmp_path):
    hub.refuse = lambda request: request.path.startswith("/cas") and (status, {})
    assert run(read_all, "org/xet").texts == TEXTS
    assert any(path.startswith("/cas") for path, _ in hub.requests)
    assert files_in(tmp_path / "hub") == [hashlib.sha256(LARGE).hexdigest()]
    assert run(_read_offline, "org/xet").texts == TEXTS


def test_a_failed_download_goes_on_from_its_last_byte_in_the_next_build(run, hub, tmp_path):
    large = gzip.compress(jsonl(rows_of(["x" * (3 << 20)])), compresslevel=0)
    hub.files["org/xet"] = {"main": {"a.jsonl.gz": large}}
    rest = f"bytes={1 << 20}-"
    hub.refuse = lambda request: ("/cas" in request.path or rest in request.headers.get("Range", "")) and (503, {})
    with pytest.raises(TransientError, match="answered 503") as fault:
        run(read_all, "org/xet/a.jsonl.gz")
    assert hub.url not in str(fault.value)
    hub.refuse, hub.sent = lambda request: None, 0
    assert run(read_all, "org/xet/a.jsonl.gz").texts == ["x" * (3 << 20)]
    assert hub.sent < len(large) - 1_000_000
    assert files_in(tmp_path / "hub") == [hashlib.sha256(large).hexdigest()]


def test_what_a_killed_download_left_is_removed(run, hub, tmp_path):
    hub.files["org/one"] = {"main": {"a.jsonl.gz": LARGE}}
    digest = hashlib.sha256(LARGE).hexdigest()
    put(tmp_path / f"hub/datasets--org--one/blobs/{digest}.0123abcd.incomplete", LARGE[:100])
    assert run(read_all, "org/one/a.jsonl.gz").texts == TEXTS
    assert files_in(tmp_path / "hub") == [digest]


def test_a_damaged_copy_is_mended_though_the_first_request_fails(run, hub, tmp_path):
    hub.files["org/one"] = {"main": {"a.jsonl.gz": LARGE}}
    run(read_all, "org/one/a.jsonl.gz")
    next(tmp_path.rglob("a.jsonl.gz")).write_bytes(bytes(len(LARGE)))
    hub.refuse = lambda request: request.command == "HEAD" and (503, {})
    assert run(read_all, "org/one/a.jsonl.gz").texts == TEXTS


@pytest.mark.parametrize(
    ("source", "limited"),
    [
        ("org/plain/data", "/api/"),
        ("org/plain/data", "/paths-info/"),
        ("org/plain/data", "/tree/"),
        ("org/plain/data", "/resolve/"),
        ("org/plain", "/tree/"),
        ("org/plain", "/paths-info/"),
    ],
)
def test_the_rate_limit_is_waited_out(source, limited, run, hub, tmp_path):
    hub.refuse = until_waited(tmp_path, lambda request: limited in request.path)
    assert run(read_all, source, streaming=True).texts == TEXTS
    assert "201.0" in (tmp_path / "waits").read_text()


def test_a_rate_limit_that_lasts_names_the_token(run, hub):
    hub.refuse = lambda request: LIMITED
    with pytest.raises(TransientError, match=r"rate limit.*HF_TOKEN"):
        run(read_all, "org/plain")


def test_the_rate_limit_is_waited_out_at_a_plain_url(web, read, no_waiting):
    web.files["/a.jsonl"] = jsonl(rows_of(["a"]))
    web.refuse = lambda request: sum(no_waiting) < 200 and LIMITED
    assert (read(f"{web.url}/a.jsonl").texts, no_waiting) == (["a"], [201])


@pytest.mark.parametrize("streaming", [[], ["--streaming"]])
def test_a_spent_allowance_stops_the_build_at_once(streaming, prefect_url, hub, tmp_path):
    hub.files["org/many"] = {"main": {f"data/{number}.jsonl": jsonl(rows_of([str(number)])) for number in range(30)}}
    hub.refuse = lambda request: "/resolve/" in request.path and SPENT
    arguments = ["hf://datasets/org/many/data", "--tokenizer", "bytes", "--workers", 1, "--out", tmp_path / "out"]
    result = run_cli("build", *arguments, *streaming, env=os.environ | environment(hub, tmp_path), check=False)
    assert "download allowance" in result.stderr
    assert len({path for path, _ in hub.requests if "/resolve/" in path}) <= 6


def _count_downloads_here(job):
    import datasets

    counter = {"HF_UPDATE_DOWNLOAD_COUNTS": True, "S3_DATASETS_BUCKET_PREFIX": os.environ["HF_ENDPOINT"] + "/counter"}
    with mock.patch.multiple(datasets.config, **counter):
        return read_all(job)


def test_a_data_sets_name_is_reported_to_no_one(run, hub):
    assert run(_count_downloads_here, "org/plain").texts == TEXTS
    assert not [path for path, _ in hub.requests if path.startswith("/counter")]


def _plan_with_a_full_hub_disk(job):
    def usage(path):
        return real(path)._replace(free=100 if path == Path(job.recipe.hub_cache_dir) else 1 << 40)

    real, listings = shutil.disk_usage, [list_source(job, 0)]
    job = with_tokenizers(job, resolve(job), [])
    with mock.patch.object(shutil, "disk_usage", usage):
        return space.is_roomy(job, listings), make_plan(job.recipe, 1)


@pytest.fixture
def other_disk():
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no second file system")
    with TemporaryDirectory(dir="/dev/shm") as folder:
        yield folder


def test_downloads_count_against_the_disk_of_the_hub_cache(run, hub, other_disk):
    roomy, plan = run(_plan_with_a_full_hub_disk, "org/plain/data", hub_cache_dir=other_disk)
    assert not roomy
    assert plan.disk.hub_cache == sum(len(data) for name, data in PLAIN.items() if "train" in name)
    assert other_disk in plan.problems[0] and "--hub-cache-dir" in plan.problems[0]
    assert run(_plan_with_a_full_hub_disk, "org/plain/data", hub_cache_dir=other_disk, streaming=True)[1].ok

    run(read_all, "org/plain/data", hub_cache_dir=other_disk)
    hub.files["org/plain"] = {"main": PLAIN | {"README.md": b"A new commit with the same data."}}
    plan = run(_plan_with_a_full_hub_disk, "org/plain/data", hub_cache_dir=other_disk)[1]
    assert (plan.ok, plan.disk.hub_cache) == (True, 0)


def _template(job):
    return (Path(resolve(job)[0].folder) / "chat_template.jinja").read_bytes()


def test_a_tokenizer_waits_out_the_rate_limit(run, hub, tmp_path):
    hub.files["org/limited"] = {"main": TOKENIZER}
    hub.refuse = until_waited(tmp_path, lambda request: True)
    assert run(_template, "org/plain", tokenizer="org/limited") == TOKENIZER["chat_template.jinja"]


def test_a_tokenizer_is_never_kept_without_a_file_that_the_hub_refused(run, hub):
    hub.files["org/refused"] = {"main": TOKENIZER}
    hub.refuse = lambda request: request.path.endswith("chat_template.jinja") and SPENT
    with pytest.raises(TokenmillError, match="download allowance"):
        run(resolve, "org/plain", tokenizer="org/refused")
    hub.refuse = lambda request: None
    assert run(_template, "org/plain", tokenizer="org/refused") == TOKENIZER["chat_template.jinja"]
