"""A real S3-compatible server for tests: SeaweedFS, on loopback only."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.helpers.builds import wait_until
from tools.machine import free_port

KEY, SECRET = "test-key", "test-secret"
_INSTALLED = Path(__file__).parents[2] / ".venv" / "seaweedfs" / "bin"
_PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


class S3Server:
    def __init__(self, url):
        import s3fs

        s3fs.S3FileSystem.clear_instance_cache()  # Its clients remember an earlier server's address.
        self.url = url
        self.environment = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.files = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=url, use_listings_cache=False)

    def new_bucket(self):
        """The URL of an empty place to write. All lie in one bucket, since each bucket takes volumes of its own."""
        return f"s3://tests/{uuid.uuid4().hex[:12]}"

    def takes_files(self):
        with suppress(OSError):
            self.files.makedirs("tests", exist_ok=True)
            self.files.pipe_file("tests/ready", b"yes")
            return True


@contextmanager
def s3_server():
    """Run the server. Its `environment` leads tokenmill there, and its `files` is an fsspec file system."""
    weed = shutil.which("weed", path=os.pathsep.join([os.environ["PATH"], str(_INSTALLED)]))
    if not weed:
        pytest.skip("SeaweedFS is not installed: run .ci/install-seaweedfs")
    ports = set()
    while len(ports) < len(_PORTS):
        ports.add(free_port())
    ports = dict(zip(_PORTS, ports, strict=True))
    with tempfile.TemporaryDirectory(prefix="s3-") as folder:
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": f"{folder}/filer.sock",
            "s3": "true",
            "s3.config": f"{folder}/s3.json",
            "s3.localSocket": f"{folder}/s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in options.items())]
        log = Path(folder, "log")
        with log.open("wb") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:

            def is_listening():
                assert process.poll() is None, log.read_text()[-2000:]
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    return True

            try:
                wait_until(is_listening)
                server = S3Server(f"http://127.0.0.1:{ports['s3.port']}")
                wait_until(server.takes_files)
                yield server
            finally:
                process.kill()
