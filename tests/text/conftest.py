import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import mapie_scce as ms

TOPICS = {
    "cards": "card pin chip contactless expired swallowed replacement plastic",
    "refunds": "refund money returned charged twice merchant receipt dispute",
    "transfers": "transfer payee abroad iban pending sent recipient wire",
}
FILLERS = "hello please my the is why when help today again about need thanks still not"


def make_tickets(n, seed=0, shares=None):
    """Return messages whose words mostly come from one topic, and those topics."""
    rng = np.random.default_rng(seed)
    topics, texts = rng.choice(list(TOPICS), n, p=shares), []
    for topic in topics:
        sources = [topic if rng.random() < 0.7 else rng.choice(list(TOPICS)) for _ in "abc"]
        words = [rng.choice(TOPICS[source].split()) for source in sources]
        words += list(rng.choice(FILLERS.split(), rng.integers(2, 7)))
        texts.append(
            " ".join(rng.permutation(words)).capitalize() + rng.choice(list(".?!"))
        )
    return texts, topics


class Router:
    """A model that gives labels only, and keeps what it was sent."""

    def __init__(self):
        self.model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10))
        self.model.fit(*make_tickets(600, seed=99))
        self.sent, self.containers = [], set()

    def predict(self, texts):
        self.sent += list(texts)
        self.containers.add(type(texts))
        return self.model.predict(pd.Series(list(texts), dtype=object).fillna(""))


@pytest.fixture
def router():
    return Router()


@pytest.fixture
def clf(router):
    return ms.ConformalSelectiveClassifier(router, coverage=0.85).fit(make_tickets(900)[0])
