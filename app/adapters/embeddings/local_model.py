"""Runs a sentence-transformers BERT model on CTranslate2, in int8 and without PyTorch."""

import base64
import ctypes
import hashlib
import json
import platform
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, groupby
from pathlib import Path
from typing import TypeVar

import ctranslate2
import numpy as np
from ctranslate2 import specs
from filelock import FileLock
from platformdirs import user_cache_path
from safetensors.numpy import load_file
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, Truncation

from app.adapters.vectors import Matrix, unit
from app.kit.batching import Batcher
from app.kit.priority import yielding

MAX_TOKENS = 128
SOURCE = "tokenizer.json"
CONVERTED = "sentencepiece.model"

Encode = Callable[[str], list[int]]
T = TypeVar("T")
BATCH_SIZE = 16
REQUESTS_AT_ONCE = 8
ALIKE_TOKENS = 48
# So that a request need not queue behind an import's batches, or another workspace's.
SPARE_WORKERS = 2


def load(folder: Path) -> Encode:
    if (folder / CONVERTED).exists():
        pieces = SentencePieceProcessor(model_proto=(folder / CONVERTED).read_bytes())
        return lambda text: [
            pieces.bos_id(),
            *pieces.encode(text)[: MAX_TOKENS - 2],
            pieces.eos_id(),
        ]
    tokenizer = Tokenizer.from_file(str(folder / SOURCE))
    tokenizer.padding = None
    tokenizer.truncation = Truncation(MAX_TOKENS)
    compiled = tokenizer.compile()
    return lambda text: list(compiled.encode(text).ids)


def convert(folder: Path) -> None:
    """Write the folder's tokenizer in SentencePiece's format, if it is of XLM-RoBERTa's kind."""
    if (folder / CONVERTED).exists():
        return
    source = json.loads((folder / SOURCE).read_bytes())
    special = {token["content"] for token in source["added_tokens"] if token["special"]}
    charsmap = (source["normalizer"] or {}).get("precompiled_charsmap")
    # Words that a fine-tune added are matched by rules that SentencePiece doesn't have.
    is_plain = {"<s>", "</s>"} <= special and len(special) == len(source["added_tokens"])
    if not (source["model"].get("type") == "Unigram" and charsmap and is_plain):
        return
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model, kinds = ModelProto(), ModelProto.SentencePiece
    model.normalizer_spec.precompiled_charsmap = base64.b64decode(charsmap)
    for piece, score in source["model"]["vocab"]:
        model.pieces.add(
            piece=piece, score=score, type=kinds.CONTROL if piece in special else kinds.NORMAL
        )
    model.pieces[source["model"]["unk_id"]].type = kinds.UNKNOWN
    partial = folder / f"{CONVERTED}.partial"
    partial.write_bytes(model.SerializeToString())
    partial.replace(folder / CONVERTED)


class LocalModel:
    def __init__(self, folder: Path, *, workers: int) -> None:
        self._encode = load(folder)
        self._workers = workers
        self._threads = ThreadPoolExecutor(workers)
        self._beside = ThreadPoolExecutor(SPARE_WORKERS)
        self._encoder = ctranslate2.Encoder(
            str(folder), compute_type="int8", inter_threads=workers + SPARE_WORKERS, intra_threads=1
        )
        # Texts take less time together than one by one.
        self.requests = Batcher(self._embed_together, REQUESTS_AT_ONCE)
        _return_freed_memory()

    def embed(self, texts: Sequence[str]) -> Matrix:
        """One mean-pooled unit vector for each text. Many texts give way to requests."""
        tokens = list(map(self._encode, texts))
        # Texts of like length share a batch, so little time goes into padding.
        order = sorted(range(len(texts)), key=lambda i: len(tokens[i]))
        batches = _split([tokens[i] for i in order], BATCH_SIZE)
        run = self._threads.map if len(batches) > 1 else map
        rounds = yielding(_split(batches, self._workers))
        pooled = np.concatenate([vectors for some in rounds for vectors in run(self._pool, some)])
        return unit(pooled[np.argsort(order)])

    def _embed_together(self, requests: Sequence[Sequence[str]]) -> list[Matrix]:
        tokens = [self._encode(text) for texts in requests for text in texts]
        order = sorted(range(len(tokens)), key=lambda i: len(tokens[i]))
        # A batch is padded to its longest text, so a long message goes apart from its sentences.
        by_size = groupby((tokens[i] for i in order), key=lambda ids: len(ids) // ALIKE_TOKENS)
        first, *others = (list(batch) for _, batch in by_size)
        beside = [self._beside.submit(self._pool, batch) for batch in others]
        pooled = np.concatenate([self._pool(first), *(future.result() for future in beside)])
        return np.split(unit(pooled[np.argsort(order)]), list(accumulate(map(len, requests)))[:-1])

    def _pool(self, tokens: list[list[int]]) -> Matrix:
        states = np.asarray(self._encoder.forward_batch(tokens).last_hidden_state)
        return np.stack(
            [row[: len(ids)].mean(axis=0) for row, ids in zip(states, tokens, strict=True)]
        )


def _split(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _return_freed_memory() -> None:
    """Loading frees much memory that glibc would otherwise keep."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def cache_folder(model: str) -> Path:
    """Where the converted model is kept; it exists only once it is whole."""
    digest = hashlib.sha256(model.encode()).hexdigest()[:8]
    return user_cache_path("hindsight-store") / "models" / f"{Path(model).name}-{digest}"


def prepare(model: str, hub_url: str | None = None) -> Path:
    """Fetch and convert a hub model or a local folder, unless that was done before."""
    target = cache_folder(model)
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            partial = Path(f"{target}.partial")
            partial.mkdir(exist_ok=True)
            source = _fetch(model, hub_url)
            _convert(source, partial)
            shutil.copyfile(source / SOURCE, partial / SOURCE)
            partial.rename(target)
        convert(target)
    return target


def _fetch(model: str, hub_url: str | None) -> Path:
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    # Slow to import, and needed once.
    from huggingface_hub import constants, hf_hub_download

    # With Xet, the weights come from the hub's own storage, whichever mirror was asked.
    constants.HF_HUB_DISABLE_XET = True
    # By name, since a mirror's listing can be ahead of its files. The folder is named for the commit.
    folder = Path(hf_hub_download(model, "config.json", endpoint=hub_url)).parent
    for name in (SOURCE, "model.safetensors"):
        hf_hub_download(model, name, revision=folder.name, endpoint=hub_url)
    return folder


def _convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_text(encoding="utf-8"))
    if config["model_type"] != "bert":
        raise ValueError(
            f"only BERT models run in process, and this one is {config['model_type']}: "
            "serve it behind HINDSIGHT_EMBEDDING_BASE_URL"
        )
    weights = load_file(source / "model.safetensors")

    def joined(part: str, names: Sequence[str]) -> Matrix:
        return np.concatenate([weights[f"{name}.{part}"] for name in names], dtype=np.float32)

    def fill_linear(spec: specs.LayerSpec, *names: str) -> None:
        spec.weight, spec.bias = joined("weight", names), joined("bias", names)

    def fill_norm(spec: specs.LayerSpec, name: str) -> None:
        spec.gamma, spec.beta = joined("weight", [name]), joined("bias", [name])

    encoder = specs.TransformerEncoderSpec(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        pre_norm=False,
        activation=specs.Activation.GELU,
        layernorm_embedding=True,
    )
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = joined("weight", ["embeddings.word_embeddings"])
    # Every token is of type 0, so that type's vector can be added to the positions once.
    encoder.position_encodings.encodings = (
        joined("weight", ["embeddings.position_embeddings"])
        + joined("weight", ["embeddings.token_type_embeddings"])[0]
    )
    fill_norm(encoder.layernorm_embedding, "embeddings.LayerNorm")
    for number, layer in enumerate(encoder.layer):
        at = f"encoder.layer.{number}"
        projections = (f"{at}.attention.self.{name}" for name in ("query", "key", "value"))
        fill_linear(layer.self_attention.linear[0], *projections)
        fill_linear(layer.self_attention.linear[1], f"{at}.attention.output.dense")
        fill_norm(layer.self_attention.layer_norm, f"{at}.attention.output.LayerNorm")
        fill_linear(layer.ffn.linear_0, f"{at}.intermediate.dense")
        fill_linear(layer.ffn.linear_1, f"{at}.output.dense")
        fill_norm(layer.ffn.layer_norm, f"{at}.output.LayerNorm")

    spec = specs.TransformerEncoderModelSpec(encoder)
    spec.config.layer_norm_epsilon = config["layer_norm_eps"]
    # The encoder is given token ids, so its vocabulary only needs the right length.
    spec.config.unk_token = spec.config.bos_token = spec.config.eos_token = "0"
    spec.register_vocabulary([str(i) for i in range(config["vocab_size"])])
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
