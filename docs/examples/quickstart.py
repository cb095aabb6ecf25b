"""Abstain on the least confident 15% of rows, from a model's labels alone."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mapie_scce import ConformalSelectiveClassifier

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X.iloc[:, :10], y.map({0: "malignant", 1: "benign"})
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=0)

model = make_pipeline(StandardScaler(), SVC())  # has no probabilities
clf = ConformalSelectiveClassifier(model, coverage=0.85, random_state=0)
decisions = clf.fit(X_train, y_train).decide(X_test)

right, accepted = decisions["prediction"] == y_test, decisions["accepted"]
print(f"Answered {accepted.mean():.0%} of {len(X_test)} rows.")
print(f"Accuracy: {right.mean():.1%} on all rows, {right[accepted].mean():.1%} on those.")

explanations = clf.explain(X_test)
print(explanations.rejected()[0].text)
explanations.to_html("review.html")
print("Wrote review.html")
