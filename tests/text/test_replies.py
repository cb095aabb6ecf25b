"""Language models as they really reply."""

import json
import pickle
import urllib.error
import zlib

import numpy as np
import pandas as pd
import pytest

import mapie_scce as ms
from benchmarks import language
from mapie_scce.display import audit_report
from mapie_scce.metrics import weak_segments

from ..vendor import Server
from .conftest import TOPICS, make_tickets

TEAMS = list(TOPICS)


def fitted(model, texts=None, **options):
    clf = ms.ConformalSelectiveClassifier(model, coverage=0.85, random_state=0, **options)
    return clf.fit(make_tickets(600)[0] if texts is None else texts)


def test_flan_answers_no_ticket_with_what_is_no_team(shared):
    flan, texts = language.Flan(), language.team_tickets(shared / "data", 500, 0)[0]
    with pytest.raises(ValueError, match=r"classes=.*parse="):
        fitted(flan, texts[:300])
    teams = list(language.TEAMS.values())
    clf = fitted(ms.RemoteModel(flan, classes=teams, batch_size=50), texts[:300])
    decisions = clf.decide(texts[300:])
    assert set(decisions.query("accepted")["prediction"]) <= set(teams)
    assert "invalid_label" in set(decisions["cause"])
    assert decisions["accepted"].mean() == pytest.approx(0.85, abs=0.1)


def test_respellings_are_matched_or_refused(router):
    def untidy(texts):
        forms = ["{}\n", '"{}".', " {}.", "{}"]
        labels = router.predict(texts)
        return [
            forms[len(t) % 4].format(k.title()) for t, k in zip(texts, labels, strict=True)
        ]

    texts = make_tickets(50)[0]
    assert (
        ms.RemoteModel(untidy, classes=TEAMS).predict(texts) == router.predict(texts)
    ).all()
    with pytest.raises(ValueError, match=r"look like one label.*classes="):
        fitted(untidy)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda text: f"It is about {text}", "free text.*parse="),
        (lambda text: {"label": "cards"}, "parse="),
        (lambda text: None, "no valid label for any row"),
    ],
)
def test_replies_that_cannot_be_read_are_named(reply, message):
    with pytest.raises(ValueError, match=message):
        fitted(lambda texts: list(map(reply, texts)))


def test_many_invalid_replies_are_counted_in_the_warning(router):
    def moody(texts):
        return np.where([len(t) % 5 < 2 for t in texts], "Sorry", router.predict(texts))

    with pytest.warns(UserWarning, match=r"no valid label for \d+ of"):
        fitted(ms.RemoteModel(moody, classes=TEAMS))


@pytest.mark.parametrize("classes", [None, TEAMS])
def test_the_reviewer_sees_a_reply_that_parse_cannot_read(router, classes, tmp_path):
    def chat(texts):
        pairs = zip(texts, router.predict(texts), strict=True)
        return [{"text": "I am sorry" if "sue" in t else json.dumps([k])} for t, k in pairs]

    vendor = ms.RemoteModel(
        chat,
        classes=classes,
        parse=lambda r: json.loads(r["text"])[0],
        cache=tmp_path / "c",
    )
    clf = fitted(vendor)
    tonight = clf.triage(["I will sue you", *make_tickets(30, 1)[0]], capacity=3)
    assert tonight.decisions["cause"][0] == "invalid_label"
    assert tonight.queue[0].text.startswith("The model replied {'text': 'I am sorry'}")
    before = vendor.n_queries_
    clf.decide(["I will sue you"])
    assert vendor.n_queries_ == before + 1


@pytest.mark.parametrize("concurrency", [1, 4])
@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_refused_ticket_goes_to_review_and_a_bad_key_stops_the_job(
    router, tmp_path, concurrency, batch_size
):
    with Server(lambda X: router.predict(X["text"])) as server:
        options = {"cache": tmp_path / "c", "concurrency": concurrency}
        vendor = ms.RemoteModel(server.client, classes=TEAMS, **options)
        clf = fitted(vendor, pd.DataFrame({"text": make_tickets(300)[0]}))
        vendor.batch_size = batch_size
        X = pd.DataFrame({"text": [*make_tickets(60, 1)[0], "a bomb"]})
        server.refuses = lambda X: 400 * X["text"].str.contains("bomb").any()
        tonight = clf.triage(X, capacity=1)
        assert tonight.decisions["accepted"].tolist() == [True] * 60 + [False]
        assert "vendor refused this row: HTTP Error 400" in tonight.queue[0].text
        for status in 400, 401:
            server.refuses, before = lambda X, status=status: status, vendor.n_calls_
            with pytest.raises(urllib.error.HTTPError):
                clf.decide(pd.DataFrame({"text": make_tickets(5000, 2)[0]}))
            assert vendor.n_calls_ - before < 200
        assert len(clf.decide(X[:60])) == 60  # from the cache


def test_an_error_with_a_status_code_refuses_its_ticket(router):
    class Filtered(Exception):
        status_code = 400

    def ask(texts):
        if "a bomb" in texts:
            raise Filtered
        return router.predict(texts)

    texts = [*make_tickets(60, 1)[0], "a bomb"]
    causes = fitted(ms.RemoteModel(ask, classes=TEAMS)).decide(texts)["cause"]
    assert np.flatnonzero(causes == "invalid_label").tolist() == [60]


def quoting(router):
    def ask(texts):
        pairs = zip(texts, router.predict(texts), strict=True)
        return [f"Sorry: {text}" if "Roe" in text else team for text, team in pairs]

    return ms.RemoteModel(ask, classes=TEAMS)


def with_names(n_rows):
    texts, y = make_tickets(n_rows, 1)
    return [f"I am Jane Roe, account {k}" for k in range(20)] + list(texts[20:]), y


def test_invalid_replies_leave_a_bound_by_prediction(router):
    clf, (texts, y) = fitted(quoting(router), by="prediction"), with_names(2000)
    expected = clf.calibrate(texts[20:], y[20:]).error_bound()
    with pytest.warns(UserWarning, match="20 of 20 calibration rows that share a thr"):
        clf.calibrate(texts, y)
    assert clf.error_bound() == pytest.approx(expected, abs=0.01)
    assert expected < 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_invalid_replies_alone_bound_nothing(router):
    clf, (texts, y) = fitted(quoting(router), by="prediction"), with_names(40)
    assert clf.calibrate(texts[:1], y[:1]).error_bound() == 1


@pytest.mark.parametrize("source", ["table", "decisions", "ledger"])
def test_the_audit_shows_no_reply_that_quotes_a_ticket(router, tmp_path, source):
    clf, (texts, y) = fitted(quoting(router)), with_names(200)
    options = {"X": texts, "y": y}
    if source == "decisions":
        options["decisions"] = clf.decide(texts).drop(columns="cause")
    if source == "ledger":
        options = {"ledger": (ledger := ms.Ledger(tmp_path / "ledger.db"))}
        ledger.record(texts, clf.triage(texts, batch="first"))
        ledger.add_outcomes(pd.Series(y))
    page = audit_report(clf, groups=pd.Series(["new", "old"] * 100), **options)
    assert "Jane Roe" not in page
    assert all(team in page for team in TEAMS)


def test_a_failure_on_our_input_says_how_it_differs(router):
    with pytest.raises(KeyError) as caught:
        fitted(
            lambda texts: [texts[k] for k in range(len(texts))],
            pd.Series(make_tickets(99)[0]),
        )
    assert "index need not start at 0" in caught.value.__notes__[0]
    clf = fitted(router)
    router.sent.clear()
    clf.explain(["refund?", "card " + " ".join(f"w{k}" for k in range(80))])
    assert all(any(map(str.isalpha, text)) for text in router.sent)


def test_half_an_emoji_and_an_endless_word(router, tmp_path):
    texts = pd.Series(["my card \ud83d refund", "x" * 10**6 + " iban", "pin"], dtype=object)
    vendor = ms.RemoteModel(router, classes=TEAMS, cache=tmp_path / "c")
    assert (
        len(fitted(vendor, pd.Series(make_tickets(99)[0])).decide(texts[:1].tolist())) == 1
    )
    clf = fitted(vendor)
    tonight, ledger = clf.triage(texts, capacity=3, batch="b"), ms.Ledger(tmp_path / "l")
    assert max(len(item.text) for item in tonight.queue) < 1000
    tonight.queue.to_html(tmp_path / "page.html")
    ledger.record(texts, tonight)
    assert "unchecked" not in [alarm.kind for alarm in ms.Monitor(clf).sync(ledger).alarms]
    assert list(ledger.training_data()[0]) == list(texts)
    assert len(pickle.loads(pickle.dumps(tonight)).queue) == 3


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("สวัสดีครับ ขอคืนเงิน ด้วยครับ", "ขอคืนเงิน"),
        ("きょうキャッシュカードをなくした", "キャッシュカード"),
        ("मुझे धनवापसी चाहिए।", "धनवापसी"),
        ("for my 👩🏽\u200d👧 please", "👩🏽\u200d👧"),
        ("to 🇹🇭🇯🇵 please", "🇯🇵"),
        ("send my w-2 form", "w-2"),
    ],
)
def test_a_reason_shows_whole_syllables_and_emoji(text, word):
    def model(texts):
        return ["yes" if word in text else "no" for text in texts]

    texts = [f"{t} {word * (k % 2)}" for k, t in enumerate(make_tickets(200)[0])]
    assert f'"{word}" were left out' in fitted(model, texts).explain([text])[0].text


def test_a_tokenizer_cuts_and_neighbours_are_one_phrase():
    def model(texts):
        return ["yes" if "คืน" in text or "เงิน" in text else "no" for text in texts]

    def tokenizer(text):
        return text.replace("คืน", " คืน ").replace("เงิน", " เงิน ").split()

    texts = [t + " คืน เงิน" * (k % 2) for k, t in enumerate(make_tickets(200)[0])]
    clf = fitted(model, texts, confidence=ms.TextDistance(tokenizer=tokenizer))
    reason = clf.explain(["ขอคืนเงินครับ"])[0]
    assert '"คืนเงิน" were left out' in reason.text
    assert reason.counterfactual["text"].tolist() == ["ขอครับ"]
    with pytest.raises(ValueError, match="pieces of the text"):
        fitted(model, texts, confidence=ms.TextDistance(tokenizer=lambda t: [t.upper()]))


def test_labels_that_vary_are_no_new_model(router):
    texts = pd.Series(make_tickets(500)[0])
    for seed in range(5):
        model = [language.varying(router.model.predict, 0.015, seed)]
        monitor = language.watched(lambda X, model=model: model[0](X), texts[:400])
        for night in range(8):
            assert not language.alarms_of(monitor, texts[400 + 10 * night :][:10])
        assert monitor.history["model_changed"].max() > 0
        model[0] = lambda X: np.char.replace(router.predict(X), "cards", "refunds")
        assert "model" in [alarm.kind for alarm in language.alarms_of(monitor, texts[490:])]


def test_a_new_topic_is_named_and_can_become_normal(shared, router):
    found = language.new_topic(shared / "data", "travel", n_quiet=2)
    assert any(word in found["words"] for word in ("flight", "visa", "travel", "vacation"))
    assert not found["false alarm"]
    monitor = ms.Monitor(fitted(router))
    for seed, is_ok in (1, False), (2, True):
        texts = [
            t + " mortgage" * (k < 60) for k, t in enumerate(make_tickets(600, seed)[0])
        ]
        report = monitor.update(texts, monitor.clf.decide(texts))
        assert (report.ok, '"mortgage"' in str(report)) == (is_ok, not is_ok)
        monitor.switch_to(monitor.recalibrated())


def test_weak_segments_finds_a_word_and_none_by_chance(shared):
    texts = language.clinc(shared / "data")["text"].sample(4000, random_state=0)
    has_word, right = texts.str.contains(r"\bcard\b"), np.zeros(4000, bool)
    for seed in range(5):
        draws = np.random.default_rng(seed).random(4000)
        assert weak_segments(texts, right, draws < 0.1).empty
    found = weak_segments(texts, right, draws < 0.1 + 0.3 * has_word).iloc[0]
    assert found["segment"] == 'text contains "card"'
    assert len(texts.to_frame().query(found["query"])) == found["rows"] == has_word.sum()
    assert "contains" in found["query"]  # so it works on other rows too


class Refused(Exception):
    status = 400


def test_a_burst_of_refusals_is_never_answered_and_never_a_class(router):
    def strict(texts):
        if any("bomb" in text for text in texts):
            raise Refused
        return router.predict(texts)

    texts = ["a bomb"] * 8 + make_tickets(400)[0]
    clf = fitted(ms.RemoteModel(strict), [f"{t} {k}" for k, t in enumerate(texts)])
    assert clf.classes_.tolist() == TEAMS
    assert clf.decide(texts)["cause"][:8].eq("invalid_label").all()


@pytest.mark.parametrize("parse", [None, json.loads, lambda r: r if r in TEAMS else [r]])
def test_a_reply_that_quotes_its_ticket_is_not_saved_and_is_forgotten(
    router, parse, tmp_path
):
    def chat(texts):
        labels = map(json.dumps if parse is json.loads else str, router.predict(texts))
        return [
            f"Sorry, {t} \ud83d" if "Doe" in t else k
            for t, k in zip(texts, labels, strict=True)
        ]

    texts = [t + " Doe" * (k % 20 == 0) for k, t in enumerate(make_tickets(400)[0])]
    clf = fitted(ms.RemoteModel(chat, classes=TEAMS, parse=parse), texts)
    ledger, monitor = ms.Ledger(tmp_path / "l"), ms.Monitor(clf)
    ledger.record(texts[:10], clf.triage(texts[:10], batch="b"))
    assert "Sorry" in ledger.lookup(0)["text"].item()
    monitor.sync(ledger)
    ledger.forget([0])
    stored = pickle.dumps(monitor.with_model(None)) + (tmp_path / "l").read_bytes()
    assert not any("Sorry".encode(code) in stored for code in ("utf-8", "utf-32-le"))


def test_a_segment_is_of_whole_words():
    words = np.tile(["कम", "कमरा", "घर"], 200)
    texts = pd.Series(
        [f"{t} {w}" for t, w in zip(make_tickets(600)[0], words, strict=True)]
    )
    assert weak_segments(texts, words == "कम", [False] * 600)["rows"].tolist() == [200]


def test_replies_that_no_word_explains_are_pointed_out():
    def arbitrary(texts):
        return [zlib.crc32(text.encode()) // 7 % 2 for text in texts]

    with pytest.warns(UserWarning, match="The student cannot imitate the model"):
        ms.TextDistance().fit(arbitrary, make_tickets(300)[0])


def test_a_failure_on_shortened_texts_says_what_they_were():
    texts = list(make_tickets(200)[0])

    def lookup(given):
        if not set(given) <= set(texts):
            raise KeyError("no such ticket")
        return ["card" in text or "pin" in text for text in given]

    clf = fitted(lookup, texts)
    with pytest.raises(KeyError, match="your texts with some words left out"):
        clf.explain(texts[:5])
