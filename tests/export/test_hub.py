"""`save_pretrained`, and uploads and downloads against a mock Hugging Face Hub on loopback."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlparse

import chex
import pytest
from huggingface_hub import ModelCard

from exf_jax import Forecaster, UserError, from_pretrained
from exf_jax.export.checkpoint import save_checkpoint
from exf_jax.export.hub import save_pretrained

REFERENCE = Path(__file__).parents[1] / "reference" / "unusual"
COMMIT, TOKEN = "c" * 40, "test-token"

# huggingface_hub reads its endpoint and cache directory at import, so it runs in a subprocess.
CLIENT = f"""
import json, sys, exf_jax, huggingface_hub
from exf_jax.export.hub import push_to_hub

def get_error(function, *args, **options):
    try:
        function(*args, **options)
    except exf_jax.UserError as error:
        return str(error)

model = exf_jax.from_pretrained("authors/model")
results = {{
    "url": push_to_hub(model, "user/model", token="{TOKEN}"),
    "unauthorized": get_error(push_to_hub, model, "user/other", token="wrong"),
    "missing": get_error(exf_jax.from_pretrained, "no/such"),
    "round_trip": exf_jax.from_pretrained("user/model").config == model.config,
}}
huggingface_hub.constants.HF_HUB_OFFLINE = True
results["offline"] = exf_jax.from_pretrained("user/model").config == model.config
print(json.dumps(results))
"""


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlparse(self.path).path
        for repo_id, files in self.server.repositories.items():
            if path == f"/api/models/{repo_id}/revision/main":
                siblings = [{"rfilename": name} for name in files]
                return self.send_json({"id": repo_id, "sha": COMMIT, "siblings": siblings})
            if path == f"/api/models/{repo_id}/tree/{COMMIT}":
                return self.send_json(
                    [
                        {"type": "file", "path": name, "size": len(body), "oid": hash_blob(body)}
                        for name, body in files.items()
                    ]
                )
            if body := files.get(path.removeprefix(f"/{repo_id}/resolve/{COMMIT}/")):
                return self.send_body(body)
        return self.send_body(b"", 404)

    do_HEAD = do_GET

    def do_POST(self):
        path = urlparse(self.path).path
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send_body(b"", 403)
        if path == "/api/repos/create":
            self.server.create_requests.append(request := json.loads(body))
            repo_id = f"{request['organization']}/{request['name']}"
            self.server.repositories.setdefault(repo_id, {})
            return self.send_json({"url": f"{self.server.url}/{repo_id}"})
        if path.endswith("/preupload/main"):
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.send_json({"files": [file | mode for file in json.loads(body)["files"]]})
        if match := re.fullmatch("/api/models/(.*)/commit/main", path):
            lines = map(json.loads, body.splitlines())
            for file in (line["value"] for line in lines if line["key"] == "file"):
                self.server.repositories[match[1]][file["path"]] = base64.b64decode(file["content"])
            url = f"{self.server.url}/{match[1]}/commit/{COMMIT}"
            return self.send_json({"commitUrl": url, "commitOid": COMMIT})
        return self.send_json({}) if path == "/api/validate-yaml" else self.send_body(b"", 404)

    def send_json(self, contents):
        self.send_body(json.dumps(contents).encode())

    def send_body(self, body, status=200):
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hash_blob(body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def hash_blob(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.create_requests = []
        server.repositories = {
            "authors/model": {
                "config.json": (REFERENCE / "config.json").read_bytes(),
                "exaone-finance-1.0.safetensors": (REFERENCE / "model.safetensors").read_bytes(),
                "model.bin": b"pickle",
            }
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def model():
    return from_pretrained(REFERENCE)


@pytest.mark.slow
def test_model_round_trips_through_a_private_repository(hub, tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    command, root = [sys.executable, "-c", CLIENT], Path(__file__).parents[2]
    results = json.loads(subprocess.check_output(command, env=environment, cwd=root))

    assert results["url"] == f"{hub.url}/user/model/commit/{COMMIT}"
    assert results["round_trip"]
    assert results["offline"]
    (request,) = hub.create_requests
    assert request.get("private") or request["visibility"] == "private"
    files = hub.repositories["user/model"]
    assert set(files) == {"README.md", "config.json", "model.safetensors"}
    assert b'from_pretrained("user/model")' in files["README.md"]
    assert re.fullmatch(r"cannot upload to user/other .*token", results["unauthorized"])
    assert re.match("no/such is not a local directory.*RepositoryNotFound", results["missing"])
    assert not list(tmp_path.rglob("model.bin"))


def test_saved_model_loads_and_has_a_model_card(model, tmp_path):
    metadata = {"steps": 7, "note": "```\n<script>", "finetuning": {"config": {"seed": 5}}}
    source = Forecaster(model.config, model.params, metadata)
    directory = save_pretrained(source, tmp_path / "out", license="apache-2.0")
    loaded = from_pretrained(directory)
    chex.assert_trees_all_equal(loaded.params, model.params)
    assert loaded.metadata == metadata

    card = ModelCard.load(directory / "README.md")
    assert (card.data.library_name, card.data.license) == ("exf-jax", "apache-2.0")
    assert "| Context length | 128 values |" in card.text
    summary = json.loads(re.search(r"(?s)\n```json\n(.*?)\n```", card.text)[1])
    assert summary == metadata | {"finetuning": {}}


def test_model_card_declares_no_license_by_default(model, tmp_path):
    assert ModelCard.load(save_pretrained(model, tmp_path) / "README.md").data.license is None


def test_overwrite_replaces_a_generated_model_card_but_not_a_users_readme(model, tmp_path):
    save_pretrained(model, tmp_path / "generated")
    save_pretrained(model, tmp_path / "generated", overwrite=True)
    save_checkpoint(tmp_path / "documented", model.config, model.params)
    (tmp_path / "documented/README.md").write_text("user data")
    with pytest.raises(UserError, match="--overwrite does not replace it"):
        save_pretrained(model, tmp_path / "documented", overwrite=True)


def test_quantized_model_is_rejected(tmp_path):
    with pytest.raises(UserError, match="without precision='int8'"):
        save_pretrained(from_pretrained(REFERENCE, precision="int8"), tmp_path / "out")
