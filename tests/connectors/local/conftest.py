import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

from kernlet import run_sync
from kernlet.connectors import LocalChat, LocalText
from tests.support.chats import SMOL


@pytest.fixture(scope="package")
def smol():
    """A model that was not trained for calls, loaded once."""
    service = LocalChat(SMOL)
    yield service
    service.close()


def toy_files():
    """A Llama of one layer with random weights. It says nothing of sense, but loads at once."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = ["<|im_start|>", "<|im_end|>", "ab", *map(chr, [*printable, *range(256, 324)])]
    size = 32
    shapes = {"embed_tokens": (len(tokens), size), "norm": (size,)}
    shapes |= {f"layers.0.{name}_layernorm": (size,) for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (size, size) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (size, size) for name in ("gate", "up", "down")}
    index, data = {}, b""
    for name, shape in shapes.items():
        values = np.random.default_rng(0).normal(0, 0.02, shape).astype("<f4").tobytes()
        span = [len(data), len(data) + len(values)]
        index[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += values
    head = json.dumps(index).encode()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "hidden_act": "silu",
        "hidden_size": size,
        "intermediate_size": size,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
        "vocab_size": len(tokens),
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    tokenizer = {
        "model": {"type": "BPE", "vocab": {t: i for i, t in enumerate(tokens)}, "merges": ["a b"]},
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "added_tokens": [{"id": i, "content": tokens[i], "special": True} for i in (0, 1)],
    }
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": b"{}",
        "model.safetensors": len(head).to_bytes(8, "little") + head + data,
    }


@pytest.fixture
def toy_folder(tmp_path):
    return write_toy(tmp_path / "toy")


def write_toy(folder):
    folder.mkdir()
    for name, data in toy_files().items():
        (folder / name).write_bytes(data)
    return folder


@pytest.fixture(scope="package")
def toy(tmp_path_factory):
    """The path of the toy model as a GGUF file."""
    root = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNLET_CACHE", str(root / "cache"))
        service = LocalText(write_toy(root / "toy"))
        run_sync(service.load())
        service.close()
    (path,) = root.rglob("*.gguf")
    return path


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNLET_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Hub(ThreadingHTTPServer):
    """A model hub with one repository, `toy/model`. The file `stall` stops halfway."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files = toy_files()
        self.requests = 0
        self.downloads = []
        self.stall = None
        self.stalled = threading.Event()
        self.released = threading.Event()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests += 1
        name = path.removeprefix("/toy/model/resolve/main/")
        data = hub.files.get(name)
        if path == "/api/models/toy/model":
            listing = {"id": "toy/model", "siblings": [{"rfilename": n} for n in hub.files]}
            data = json.dumps(listing).encode()
        self.send_response(404 if data is None else 200)
        data = data or b""
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", hashlib.sha256(data).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        if self.command == "HEAD":
            return
        if name in hub.files:
            hub.downloads.append(name)
        if name == hub.stall:
            self.wfile.write(data[: len(data) // 2])
            hub.stalled.set()
            hub.released.wait(30)
        else:
            self.wfile.write(data)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(cache, tmp_path, monkeypatch):
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.released.set()
        server.shutdown()
