"""Puts any embedding model on one scale, by how it sees a fixed set of sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.adapters.vectors import Matrix, unit
from app.kit.text import is_chinese

# Each line holds two ways to ask the same thing; different lines are unrelated.
PROBES = [
    sentence
    for line in Path(__file__).with_name("probes.tsv").read_text(encoding="utf-8").splitlines()
    for sentence in line.split("\t")
]
PARAPHRASE_SIMILARITY = 0.7


@dataclass(frozen=True)
class Calibration:
    # What all English texts, and all Chinese ones, have in common for this model.
    centres: Matrix
    # Bends cosines so that paraphrases score alike under every model.
    exponent: float

    def centre(self, vectors: Matrix, chinese: Sequence[bool]) -> Matrix:
        return unit(vectors - self.centres[np.array(chinese, dtype=int)])

    def rescale(self, cosines: Matrix) -> Matrix:
        return np.sign(cosines) * np.abs(cosines) ** np.float32(self.exponent)

    def cosine(self, first: Matrix, second: Matrix, chinese: Sequence[bool]) -> float:
        first, second = self.centre(np.stack([first, second]), chinese)
        return float(self.rescale(first @ second))


def _common_part(vectors: Matrix) -> Matrix:
    """The mean, less the length that a mean of so few topics has by chance."""
    mean: Matrix = vectors.mean(axis=0)
    by_chance = vectors.var(axis=0).sum() / (len(vectors) / 2)
    return mean * np.float32(max(0.0, 1 - by_chance / (mean @ mean + 1e-9)))


def calibrate(vectors: Matrix) -> Calibration:
    """`vectors` are the model's for PROBES."""
    chinese = np.array([is_chinese(probe) for probe in PROBES])
    centres = np.stack([_common_part(vectors[~chinese]), _common_part(vectors[chinese])])
    centred = unit(vectors - centres[chinese.astype(int)])
    pairs, in_chinese = (centred[0::2] * centred[1::2]).sum(axis=1), chinese[0::2]
    # A language that the model doesn't know would make every other cosine look large.
    paraphrases = np.clip(max(pairs[in_chinese].mean(), pairs[~in_chinese].mean()), 0.2, 0.9)
    return Calibration(centres, float(np.log(PARAPHRASE_SIMILARITY) / np.log(paraphrases)))
