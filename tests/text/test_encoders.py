import tracemalloc

import numpy as np
import torch
from sklearn.feature_extraction.text import HashingVectorizer

import mapie_scce as ms

TEXTS = [f"{ask} my card {n}" for ask in ("find", "stop") for n in range(30)]


def router(texts):
    return [text[:4] for text in texts]


def test_a_sparse_encoder_stays_sparse():
    tracemalloc.start()
    confidence = ms.TextDistance(encoder=HashingVectorizer()).fit(router, TEXTS)
    clear, mixed = confidence.score_samples(["find my card", "find stop my card"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert clear > mixed
    assert peak < 100e6


def test_an_encoder_may_return_bfloat16():
    def scores(dtype):
        def encoder(texts):
            return torch.tensor([[text.count("d"), 1] for text in texts], dtype=dtype)

        return ms.TextDistance(encoder=encoder).fit(router, TEXTS).score_samples(TEXTS)

    assert np.array_equal(scores(torch.bfloat16), scores(torch.float32))
