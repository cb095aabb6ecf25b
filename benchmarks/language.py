"""A generative model as a router; labels that vary; and new topics. It needs `--data`."""

import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

import mapie_scce as ms

from .measuring import make_parser, show
from .quality import gain
from .text import fit_vendor, rivals

TEAMS = {
    "banking": "banking",
    "travel": "travel",
    "kitchen_and_dining": "food",
    "auto_and_commute": "cars",
    "work": "work",
}
PROMPT = "Classify as banking, travel, food, cars or work: {}"


class Flan:
    """google/flan-t5-small, asked for a ticket's team."""

    def __init__(self) -> None:
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
        self.model = AutoModelForSeq2SeqLM.from_pretrained("google/flan-t5-small")

    def _tokens(self, texts) -> dict:
        prompts = [PROMPT.format(text) for text in texts]
        return self.tokenizer(prompts, padding=True, return_tensors="pt")

    def predict(self, texts, **options) -> list[str]:
        replies = self.model.generate(**self._tokens(texts), max_new_tokens=4, **options)
        return self.tokenizer.batch_decode(replies, skip_special_tokens=True)

    def hidden_confidence(self, texts) -> np.ndarray:
        """Return the probability of the likeliest first token, which a vendor may hide."""
        options = {"output_logits": True, "return_dict_in_generate": True}
        found = self.model.generate(**self._tokens(texts), max_new_tokens=1, **options)
        return softmax(found.logits[0].numpy(), axis=1).max(axis=1)


@functools.cache
def clinc(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "clinc.csv")


def team_tickets(folder: Path, size: int, seed: int) -> tuple[pd.Series, np.ndarray]:
    rows = clinc(folder).query("domain in @TEAMS").sample(size, random_state=seed)
    return rows["text"], rows["domain"].map(TEAMS).to_numpy(object)


def generative(folder: Path, n_fit: int = 1500, n_test: int = 1000) -> dict:
    """Rank the tickets that get a team. The others go to review under any method."""
    import torch

    torch.manual_seed(0)
    flan, (texts, truth) = Flan(), team_tickets(folder, n_fit + n_test, 1)
    options = {"classes": list(TEAMS.values()), "batch_size": 50}
    vendor = ms.RemoteModel(flan, **options)
    sampled = ms.RemoteModel(functools.partial(flan.predict, do_sample=True), **options)
    said = vendor.predict(texts)
    is_team, is_test = np.isin(said, vendor.classes_), np.arange(len(said)) >= n_fit
    known, new = is_team & ~is_test, is_team & is_test
    replies, X = pd.Series(said, texts).groupby(level=0).first(), texts[new]
    recorded = ms.BlackBox(lambda X: replies[list(X)].to_numpy(), classes=vendor.classes)
    ours = ms.TextDistance().fit(recorded, texts[:n_fit])
    taught = ms.OutcomeConfidence().fit(recorded, texts[:n_fit], truth[:n_fit])
    votes = np.sum([sampled.predict(X) == said[new] for _ in range(3)], axis=0)
    scores = {
        "TextDistance": ours.score_samples(X),
        "rival: SVM": rivals(texts[known], said[known], X, said[new])["SVM"],
        "rival: three sampled replies": votes,
        "OutcomeConfidence": taught.score_samples(X),
        "rival: your own SVM": rivals(texts[:n_fit], truth[:n_fit], X, said[new])["SVM"],
    }
    hidden = np.concatenate(
        [flan.hidden_confidence(X[k : k + 50]) for k in range(0, len(X), 50)]
    )
    best, error = gain(truth[new], said[new], hidden), np.mean(truth[new] != said[new])
    print(f"No team: {1 - is_team.mean():.1%}. Wrong among the others: {error:.1%}.")
    return {name: gain(truth[new], said[new], s) / best for name, s in scores.items()}


def varying(predict, share: float, seed: int):
    """Return a model whose replies to one text differ between two calls, in this share."""
    rng, classes = np.random.default_rng(seed), predict.__self__.classes_

    def ask(texts) -> np.ndarray:
        labels = predict(texts)
        slips = rng.random(len(labels)) < share / 2 / (1 - 1 / len(classes))
        return np.where(slips, rng.choice(classes, len(labels)), labels)

    return ask


def watched(model, texts: pd.Series) -> ms.Monitor:
    return ms.Monitor(ms.ConformalSelectiveClassifier(model, random_state=0).fit(texts))


def alarms_of(monitor: ms.Monitor, texts: pd.Series) -> list:
    return monitor.update(texts, monitor.clf.decide(texts)).alarms


def unsteady(folder: Path, n_streams: int = 100, n_nights: int = 20) -> dict:
    """Each stream has its own fit, and then meets a vendor that was trained anew."""
    rows = clinc(folder).sample(frac=1, random_state=0)
    old, new = (fit_vendor("TF-IDF", *rows[k : k + 3000].T.to_numpy()) for k in (0, 3000))
    texts, results = rows["text"][6000:], []
    for seed in range(n_streams):
        texts, current = (
            texts.sample(frac=1, random_state=seed),
            [varying(old.predict, 0.015, seed)],
        )
        monitor = watched(lambda X, current=current: current[0](X), texts[:600])
        nights = [texts[600 + 50 * k :][:50] for k in range(n_nights + 1)]
        is_false = sum(len(alarms_of(monitor, night)) for night in nights[:-1]) > 0
        current[0] = varying(new.predict, 0.015, seed)
        kinds = [alarm.kind for alarm in alarms_of(monitor, nights[-1])]
        results.append(
            {"a false alarm": is_false, "the new version is caught": "model" in kinds}
        )
    return pd.DataFrame(results).mean().to_dict()


def new_topic(folder: Path, domain: str, seed: int = 0, n_quiet: int = 10) -> dict:
    """Hold a domain out, and then make it a sixth of 600 tickets."""
    rows = clinc(folder).sample(frac=1, random_state=seed)
    known, new = rows[rows["domain"] != domain], rows["text"][rows["domain"] == domain]
    vendor, texts = (
        fit_vendor("TF-IDF", known["text"][:3000], known["domain"][:3000]),
        known["text"][3000:],
    )
    first = watched(vendor.predict, texts[:3000])
    alarms = alarms_of(ms.Monitor(first.clf), pd.concat([texts[3000:3500], new[:100]]))
    words = [a.text.partition("common: ")[2].partition(". ")[0] for a in alarms]
    quiet = [alarms_of(first, texts[3500 + 600 * k :][:600]) for k in range(n_quiet)]
    return {"words": "".join(words), "any alarm": bool(alarms), "false alarm": any(quiet)}


def main() -> None:
    parser, parts = make_parser(__doc__), ["flan", "unsteady", "topics"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if "topics" in args.parts:
        domains = clinc(args.data)["domain"].unique()
        found = {
            (d, seed): new_topic(args.data, d, seed) for seed in range(3) for d in domains
        }
        show("A new topic", pd.DataFrame(found).T)
    if "unsteady" in args.parts:
        show("1.5% of the labels vary", {"share of streams": unsteady(args.data)})
    if "flan" in args.parts:
        show("flan-t5-small", {"gain share": generative(args.data)}, 2)


if __name__ == "__main__":
    main()
