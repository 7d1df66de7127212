"""The real embedding model, asked once for each text, since most tests use the same few."""

import numpy as np

from app.adapters.embeddings.local_model import LocalModel


def install():
    pool, known = LocalModel._pool, {}

    def pooled(model, tokens):
        keys = [(model, *ids) for ids in tokens]
        if new := [key for key in keys if key not in known]:
            known.update(zip(new, pool(model, [list(key[1:]) for key in new]), strict=True))
        return np.stack([known[key] for key in keys])

    LocalModel._pool = pooled
