"""Turns a text into a model's token ids.

A vocabulary that SentencePiece made is run on SentencePiece: the default model's takes 60 MB
there, and 270 MB in `tokenizers`.
"""

import base64
import json
from collections.abc import Callable
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, Truncation

MAX_TOKENS = 128
SOURCE = "tokenizer.json"
CONVERTED = "sentencepiece.model"

Encode = Callable[[str], list[int]]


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
