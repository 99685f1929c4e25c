"""What reaches S3 and Cloud Storage from the real clients, and what tokenmill makes of their answers."""

import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.helpers.builds import wait_until
from tests.helpers.http_servers import GoogleHandler, Handler, serving
from tokenmill.engine.core.errors import TokenmillError, TransientError
from tokenmill.engine.storage.bucket import Bucket, BucketClaims
from tokenmill.engine.storage.bucket_access import file_system


class S3Handler(Handler):
    """Writes, and multipart copies. Each of `faults` is the status and the code of an answer to a PUT."""

    protocol_version = "HTTP/1.1"  # The client waits for "100 Continue".

    def do_PUT(self):
        server, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.faults:
            status, code = server.faults.pop(0)
            return self.answer(status, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode())
        if not (source := self.headers.get("x-amz-copy-source")):
            server.files[url.path] = body
            return self.answer(200)
        server.copying.append(source)
        server.may_copy.wait()
        tag = f"{url.path}-{parse_qs(url.query)['partNumber'][0]}"
        server.parts[tag] = server.files[f"/{source}"]
        return self.answer(200, f"<CopyPartResult><ETag>{tag}</ETag></CopyPartResult>".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if tags := re.findall(r"<ETag>(.*?)</ETag>", body):
            self.server.files[urlsplit(self.path).path] = b"".join(self.server.parts[tag] for tag in tags)
        self.answer(200, b"<Result><UploadId>upload</UploadId></Result>")

    def do_DELETE(self):
        self.server.requests.append((f"DELETE {self.path}", {}))
        self.answer(204)


def signers(server):
    """The key and the region of each request."""
    return [re.search(r"Credential=([^/]+)/\d+/([^/]+)", sent["Authorization"]).groups() for _, sent in server.requests]


@pytest.fixture
def s3(monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    with serving(S3Handler) as server:
        s3fs.S3FileSystem.clear_instance_cache()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr("tokenmill.engine.core.retries.sleep", lambda seconds: None)
        server.files["/bucket/out/a"] = b"content"
        server.parts, server.copying, server.may_copy = {}, [], threading.Event()
        server.may_copy.set()
        yield server
        server.may_copy.set()
        s3fs.S3FileSystem.clear_instance_cache()


def test_secrets_serve_only_the_bucket_that_was_given_them(s3):
    before = dict(os.environ)
    first = {"AWS_ACCESS_KEY_ID": "first", "AWS_SESSION_TOKEN": "session", "AWS_DEFAULT_REGION": "eu-west-3"}
    buckets = [Bucket("s3://bucket/out", secrets) for secrets in (first, {"AWS_ACCESS_KEY_ID": "second"}, {})]
    signed = []
    for bucket in [*buckets, buckets[0].with_own_client()]:
        assert bucket.size("a") == 7
        signed.append((*signers(s3)[-1], s3.requests[-1][1].get("X-Amz-Security-Token")))
    assert signed == [
        ("first", "eu-west-3", "session"),
        ("second", "us-east-1", None),
        ("test-key", "us-east-1", None),
        ("first", "eu-west-3", "session"),
    ]
    assert dict(os.environ) == before


def test_secrets_may_name_a_profile_and_an_endpoint(s3, monkeypatch, tmp_path):
    (tmp_path / "credentials").write_text("[other]\naws_access_key_id = profiled\naws_secret_access_key = s\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with serving() as other:
        other.files["/bucket/out/a"] = b"abc"
        assert Bucket("s3://bucket/out", {"AWS_PROFILE": "other", "AWS_ENDPOINT_URL": other.url}).size("a") == 3
    assert signers(other) == [("profiled", "us-east-1")]
    assert not s3.requests


def test_a_secret_may_name_a_google_key_file(tmp_path):
    pytest.importorskip("gcsfs")
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@b", "private_key": key.decode(), "project_id": "p"}
    (tmp_path / "key.json").write_text(json.dumps(account | {"token_uri": "http://127.0.0.1/token"}))
    secrets = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json"), "STORAGE_EMULATOR_HOST": "127.0.0.1"}
    # No request is made: with such a key, the client would also call on Google's own servers.
    client = file_system("gs://bucket/out", secrets)
    assert client.credentials.credentials.service_account_email == "a@b"
    assert client.base.startswith("http://127.0.0.1/")
    with pytest.raises(TokenmillError, match="must be the path of a key file") as refusal:
        Bucket("gs://bucket/out", secrets | {"GOOGLE_APPLICATION_CREDENTIALS": '{"private_key": "hunter2"}'})
    assert "hunter2" not in str(refusal.value)


def put_components(s3, count):
    components = {f"component-{number}": b"%d," % number for number in range(count)}
    s3.files |= {f"/bucket/out/{name}": content for name, content in components.items()}
    return list(components), b"".join(components.values())


def test_joins_sign_no_copy_that_must_wait_and_never_hold_up_a_claim(s3, monkeypatch):
    from botocore.auth import SigV4Auth

    signed, sign = [], SigV4Auth.add_auth
    monkeypatch.setattr(SigV4Auth, "add_auth", lambda self, request: signed.append(request.url) or sign(self, request))
    components, whole = put_components(s3, 40)
    bucket = Bucket("s3://bucket/out")
    s3.may_copy.clear()
    with ThreadPoolExecutor() as threads:
        try:
            joins = [threads.submit(bucket.join, name, components) for name in ("first", "second")]
            wait_until(lambda: len(s3.copying) == 10)
            threads.submit(BucketClaims(bucket, "claims").write, "1", b"mine", new=False).result(timeout=30)
            assert sum("partNumber" in url for url in signed) == 10
        finally:
            s3.may_copy.set()
    assert [join.result() for join in joins] == [None, None]
    assert s3.files["/bucket/out/first"] == s3.files["/bucket/out/second"] == whole


def test_a_join_repeats_only_the_copies_that_failed(s3):
    components, whole = put_components(s3, 20)
    s3.faults += [(500, "InternalError"), (403, "RequestTimeTooSkewed")]
    Bucket("s3://bucket/out").join("whole", components)
    assert (s3.files["/bucket/out/whole"], len(s3.copying)) == (whole, 20)


def test_a_join_that_is_refused_leaves_no_upload_open(s3):
    s3.faults.append((400, "InvalidRequest"))
    with pytest.raises(TokenmillError, match=r"refused \(InvalidRequest\)"):
        Bucket("s3://bucket/out").join("whole", put_components(s3, 3)[0])
    assert s3.requests[-1][0] == "DELETE /bucket/out/whole?uploadId=upload"


@pytest.mark.parametrize("answer", [(409, "ConditionalRequestConflict"), (412, "PreconditionFailed")])
def test_a_lost_race_for_a_new_object_is_told_from_a_fault(answer, s3):
    s3.faults.append(answer)
    with pytest.raises(FileExistsError):
        Bucket("s3://bucket/out").write("claim", b"mine", new=True)
    s3.faults.append((409, "OperationAborted"))
    with pytest.raises(TransientError):
        Bucket("s3://bucket/out").write("claim", b"mine")


def test_a_requester_pays_bucket_on_s3_is_read_once_the_user_agrees(s3):
    s3.refuse = lambda request: request.headers.get("x-amz-request-payer") != "requester" and (403, {})
    with pytest.raises(TokenmillError, match="FSSPEC_S3_REQUESTER_PAYS=1"):
        Bucket("s3://bucket/out").read("a")
    assert Bucket("s3://bucket/out", {"FSSPEC_S3_REQUESTER_PAYS": "1"}).read("a") == b"content"


def test_a_requester_pays_bucket_on_google_is_read_once_the_user_agrees(monkeypatch):
    fsspec = pytest.importorskip("gcsfs") and pytest.importorskip("fsspec")

    class RequesterPays(GoogleHandler):
        def route(self, path):
            if "userProject=mine" in self.path:
                return super().route(path)
            message = "Bucket is a requester pays bucket but no user project provided."
            return self.send_json({"error": {"code": 400, "message": message}}, 400)

    with serving(RequesterPays) as server:
        server.files["out/a"] = b"content"
        monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon", "endpoint_url": server.url})
        with pytest.raises(TokenmillError, match="set FSSPEC_GCS_REQUESTER_PAYS to your project"):
            Bucket("gs://bucket/out").read("a")
        assert Bucket("gs://bucket/out", {"FSSPEC_GCS_REQUESTER_PAYS": "mine"}).read("a") == b"content"
