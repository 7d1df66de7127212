import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.adapters.embeddings import local_model
from app.kit.settings import DEFAULT_EMBEDDING_MODEL

PIECES = [
    "refund",
    "ERR_4012",
    "退款",
    "到账了吗",
    "ｅｒｒ",
    "Größe",
    "привет",
    "🫠",
    "？",
    ",",
    " ",
    "\n",
    "\u3000",
]


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    """The default model's tokenizer, converted and as it was published."""
    folder, plain = local_model.prepare(DEFAULT_EMBEDDING_MODEL), tmp_path_factory.mktemp("plain")
    assert (folder / local_model.CONVERTED).exists()
    (plain / local_model.SOURCE).symlink_to(folder / local_model.SOURCE)
    return local_model.load(folder), local_model.load(plain)


@given(pieces=st.lists(st.sampled_from(PIECES)), times=st.sampled_from([1, 40]))
def test_the_converted_tokenizer_gives_the_same_ids(encoders, pieces, times):
    converted, published = encoders
    assert converted("".join(pieces) * times) == published("".join(pieces) * times)


def test_another_kind_of_tokenizer_is_left_as_it_is(tmp_path):
    model = {
        "type": "WordPiece",
        "vocab": {"[UNK]": 0, "re": 1, "##fund": 2},
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    source = {"version": "1.0", "added_tokens": [], "normalizer": None, "model": model}
    (tmp_path / local_model.SOURCE).write_text(json.dumps(source))
    local_model.convert(tmp_path)
    assert local_model.load(tmp_path)("refund") == [1, 2]


def test_a_vocabulary_with_added_words_is_left_as_it_is(tmp_path):
    source = json.loads(
        (local_model.prepare(DEFAULT_EMBEDDING_MODEL) / local_model.SOURCE).read_bytes()
    )
    source["added_tokens"].append({"id": 250_002, "content": "Dify", "special": False})
    (tmp_path / local_model.SOURCE).write_text(json.dumps(source))
    local_model.convert(tmp_path)
    assert not (tmp_path / local_model.CONVERTED).exists()
