"""What reaches S3 and Cloud Storage from the real clients, and what tokenmill makes of their answers."""

import json
import os
import re

import pytest

from tests.sources.servers import Handler, serving
from tokenmill.engine.errors import TokenmillError
from tokenmill.engine.remote.access import file_system
from tokenmill.engine.remote.bucket import Bucket


def signers(server):
    """The key and the region of each request."""
    return [re.search(r"Credential=([^/]+)/\d+/([^/]+)", sent["Authorization"]).groups() for _, sent in server.requests]


@pytest.fixture
def s3(monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    with serving(Handler) as server:
        s3fs.S3FileSystem.clear_instance_cache()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        server.files["/bucket/out/a"] = b"content"
        yield server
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
