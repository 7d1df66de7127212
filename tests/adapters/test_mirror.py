import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.support.loopback import Http, Loopback

COMMIT, CONTENT = "a" * 40, b"from the mirror"
FETCH = "import sys; from app.adapters.embeddings.local_model import _fetch; print(_fetch(*sys.argv[1:]))"


class Mirror(Loopback):
    """It has the files but no listing, and passes on the hub's offer to fetch them through Xet."""

    def __init__(self):
        super().__init__()
        self.url, self.paths = self.url.removesuffix("/v1"), []

    def answer(self, path, params, body, headers):
        self.paths.append(path)
        digest = hashlib.sha256(CONTENT).hexdigest()
        if "/resolve/" in path:
            offer = {"X-Xet-Hash": digest, "X-Xet-Refresh-Route": f"{self.url}/xet-token"}
            return Http(body=CONTENT, headers={"X-Repo-Commit": COMMIT, "ETag": digest} | offer)
        return Http(404)


def test_the_weights_come_from_the_mirror(tmp_path):
    mirror = Mirror()
    plain = {name: x for name, x in os.environ.items() if not name.startswith("HF_")}
    folder = subprocess.check_output(
        [sys.executable, "-c", FETCH, "some/model", mirror.url],
        env=plain | {"HF_HOME": str(tmp_path), "HF_ENDPOINT": mirror.url},
        text=True,
    )
    mirror.close()
    fetched = {file.name: file.read_bytes() for file in Path(folder.strip()).iterdir()}
    assert fetched == dict.fromkeys(["config.json", "tokenizer.json", "model.safetensors"], CONTENT)
    assert [path for path in mirror.paths if "xet" in path] == []
