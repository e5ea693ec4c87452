"""Just enough of the hub's protocol, on loopback, for the real client to upload and download."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN = "hf_secretTokenOfTheTests"
NAME = r"([\w.-]+/[\w.-]+)"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.requests, self.refuses_commits = {}, {}, [], False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def revision(self, kind, name, revision="main"):
        commits = self.repos[kind, name]["commits"]
        sha = list(commits)[-1] if revision == "main" else revision
        return sha, commits[sha]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def respond(self):
        path = unquote(urlparse(self.path).path)
        self.server.requests.append((self.command, path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.extra = {}
        try:
            status, content = self.route(path, body)
        except KeyError:
            status, content, self.extra = 404, {"error": "not found"}, {"X-Error-Code": "RepoNotFound"}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        if status == 200 and (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            first, whole = int(span[1]), len(content)
            status, content = 206, content[first : int(span[2] or whole) + 1]
            self.extra["Content-Range"] = f"bytes {first}-{first + len(content) - 1}/{whole}"
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **self.extra}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def route(self, path, body):
        hub = self.server
        if path.startswith("/blob/"):
            hub.blobs[path[6:]] = body
            return 200, {}
        if path == "/api/validate-yaml":
            return 200, {}
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"error": "invalid credentials"}
        if path == "/api/repos/create":
            asked = json.loads(body)
            kind, name = asked.get("type") or "model", f"{asked['organization']}/{asked['name']}"
            private = asked.get("private", asked.get("visibility") == "private")
            hub.repos.setdefault((kind, name), {"private": private, "commits": {"0" * 40: {}}})
            return 200, {"url": f"{hub.url}/{'datasets/' * (kind == 'dataset')}{name}"}
        if path.endswith(".git/info/lfs/objects/batch"):
            objects = json.loads(body)["objects"]
            return 200, {
                "objects": [o | {"actions": {"upload": {"href": f"{hub.url}/blob/{o['oid']}"}}} for o in objects]
            }
        if found := re.fullmatch(rf"/(datasets/)?{NAME}/resolve/(\w+)/(.+)", path):
            sha, files = hub.revision("dataset" if found[1] else "model", found[2], found[3])
            self.extra = {"ETag": f'"{hashlib.sha256(files[found[4]]).hexdigest()}"', "X-Repo-Commit": sha}
            return 200, files[found[4]]
        found = re.fullmatch(rf"/api/(model|dataset)s/{NAME}(?:/([\w-]+)/(\w+)/?(.*))?", path)
        if not found:
            raise KeyError(path)
        return self.repository(*found.groups(), body)

    def repository(self, kind, name, action, revision, below, body):
        hub = self.server
        sha, files = hub.revision(kind, name, revision or "main")
        entries = [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for path, content in files.items()
        ]
        if action == "preupload":
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = {path: "lfs" if path.endswith((".tar", ".safetensors")) else "regular" for path in paths}
            return 200, {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
        if action == "commit":
            return self.commit(kind, name, dict(files), body)
        if action == "tree":
            return 200, [entry for entry in entries if entry["path"].startswith(below)]
        if action == "paths-info":
            return 200, [entry for entry in entries if entry["path"] in unquote(body.decode())]
        siblings = [{"rfilename": path} for path in files]
        return 200, {"id": name, "sha": sha, "private": hub.repos[kind, name]["private"], "siblings": siblings}

    def commit(self, kind, name, files, body):
        hub = self.server
        if hub.refuses_commits:
            return 403, {"error": f"quota exceeded for {self.headers['Authorization']}"}
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = hub.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        sha = hashlib.sha1(body + bytes(len(hub.repos[kind, name]["commits"]))).hexdigest()
        hub.repos[kind, name]["commits"][sha] = files
        return 200, {"commitOid": sha, "commitUrl": f"{hub.url}/{'datasets/' * (kind == 'dataset')}{name}/commit/{sha}"}
