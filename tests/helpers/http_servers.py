"""Loopback servers: files over HTTP with faults to order, and the Hub's protocol on top of that."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", headers=(), *, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(body[:cut])
            with suppress(OSError):
                self.wfile.write(body[:cut])
                self.server.delivered += len(body[:cut])

    def send_json(self, content, status=200):
        self.answer(status, json.dumps(content).encode(), {"Content-Type": "application/json"})

    def send_file(self, data, headers=()):
        """Faults are used up one a request, but never by a look at the first byte."""
        server, span = self.server, re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        looking = self.command == "HEAD" or (span and span[0] == "bytes=0-0")
        fault = server.faults.pop(0) if server.faults and not looking else None
        if callable(fault):
            fault = fault()
        if isinstance(fault, int):
            return self.answer(fault, headers={"Retry-After": 7})
        headers = {"ETag": f'"{hashlib.md5(data).hexdigest()}"', **dict(headers), **server.headers}
        status, size = 200, len(data)
        if span and server.ranges:
            status, data = 206, data[int(span[1]) : int(span[2] or size) + 1]
            headers["Content-Range"] = f"bytes {span[1]}-{int(span[1]) + len(data) - 1}/{size}"
        return self.answer(status, data, headers, cut=len(data) // 2 if fault == "hang up" else None)

    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        if refusal := self.server.refuse(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return self.answer(refusal[0], headers=refusal[1])
        return self.route(unquote(urlsplit(self.path).path))

    do_HEAD = do_POST = do_GET

    def route(self, path):
        found = self.server.files.get(path, 404)
        if isinstance(found, int):
            return self.answer(found)
        return self.answer(302, headers={"Location": found}) if isinstance(found, str) else self.send_file(found)


class HubHandler(Handler):
    """`files` maps each repository's id to its revisions, and those to their files."""

    def route(self, path):
        if path == "/xet-token":
            access = {"X-Xet-Cas-Url": f"{self.server.url}/cas", "X-Xet-Access-Token": "signed"}
            return self.answer(200, headers=access | {"X-Xet-Token-Expiration": 2**32})
        match = re.fullmatch(r"(/api)?(?:/datasets|/models)?/([^/]+/[^/]+)(?:/(\w[\w-]*)/([^/]+)/?(.*))?", path)
        if not match or match[2] not in self.server.files:
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        _, id, verb, revision, inner = match.groups()
        commits = {commit_of(files): files for files in self.server.files[id].values()}
        files = self.server.files[id].get(revision or "main") or commits.get(revision)
        if not files:
            return self.answer(404, headers={"X-Error-Code": "RevisionNotFound"})
        if verb == "resolve":
            return self.resolve(id, files, inner)
        folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
        entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in sorted(folders)]
        entries += [_described(name, data) for name, data in files.items()]
        if self.lacks_access(id):
            for entry in (entry for entry in entries if "lfs" in entry):
                entry["lfs"]["oid"] = "*" * 64
        if verb == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.send_json([entry for entry in entries if entry["path"] in asked])
        if verb == "tree":
            if inner and inner not in folders:
                return self.answer(404, headers={"X-Error-Code": "EntryNotFound"})
            below = re.escape(inner and inner + "/") + (".+" if "recursive=true" in self.path.lower() else "[^/]+")
            return self.send_json([entry for entry in entries if re.fullmatch(below, entry["path"])])
        return self.send_json({"id": id, "sha": commit_of(files), "siblings": [{"rfilename": name} for name in files]})

    def lacks_access(self, id):
        return "gated" in id and self.headers.get("Authorization") != "Bearer hf_granted"

    def resolve(self, id, files, name):
        headers = {"X-Repo-Commit": commit_of(files)}
        if self.lacks_access(id):
            return self.answer(403, headers={"X-Error-Code": "GatedRepo"})
        if name not in files:
            return self.answer(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        entry = _described(name, files[name])
        if "xet" in id and "lfs" in entry:
            headers |= {"X-Xet-Hash": entry["lfs"]["oid"], "X-Xet-Refresh-Route": f"{self.server.url}/xet-token"}
        return self.send_file(files[name], headers | {"ETag": f'"{entry.get("lfs", entry)["oid"]}"'})


class GoogleHandler(Handler):
    """The three calls of Cloud Storage's JSON API that reading takes, for one bucket."""

    def route(self, path):
        files, query = self.server.files, parse_qs(urlsplit(self.path).query)
        name = path.partition("/o/")[2]
        if name not in ("", *files):
            return self.send_json({"error": {"code": 404, "message": "Not Found"}}, 404)
        if "alt" in query:
            return self.send_file(files[name])
        items = [
            {"kind": "storage#object", "name": each, "bucket": "bucket", "size": len(data), "generation": hash(data)}
            for each, data in files.items()
            if (each == name if name else each.startswith(query.get("prefix", [""])[0]))
        ]
        return self.send_json(items[0] if name else {"kind": "storage#objects", "items": items})


def commit_of(files):
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


def _described(name, data):
    entry = {"type": "file", "path": name, "size": len(data)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    if name.endswith((".parquet", ".gz")):
        entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return entry


@contextmanager
def serving(handler=Handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.files, server.faults, server.requests, server.headers = {}, [], [], {}
        server.refuse = lambda request: None  # Or a status and its headers.
        server.ranges, server.sent, server.delivered = True, 0, 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
