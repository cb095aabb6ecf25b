import subprocess
import sys

import pytest
from sklearn import config_context
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import mapie_scce as ms
from mapie_scce.explainers import BoundarySearch


def every_estimator(model, **options):
    first = ms.ConformalSelectiveClassifier(model, random_state=0, **options)
    return [
        ms.ConformalSelectiveClassifier(model),
        ms.PercentileSelectiveClassifier(model, **options),
        ms.GammaSelectiveClassifier(model, **options),
        ms.RiskControlledClassifier(model, max_error=0.3, **options),
        ms.CostSelectiveClassifier(model, rejection_cost=0.3, **options),
        ms.SetSizeClassifier(model, **options),
        ms.PlugInRule(model),
        ms.PlugInRuleAUC(model),
        ms.CascadeClassifier(first, model),
        ms.DynamicSelectionClassifier([model, model]),
        ms.DeferringClassifier(model, **options),
        ms.CounterfactualMarginClassifier(model),
    ]


TREE = DecisionTreeClassifier(random_state=0)


# The checks' tables are too small for most coverages, and the estimators say so.
@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("routing", [False, True])
@parametrize_with_checks(
    [
        # The default confidence is slow to fit, so only some estimators keep it.
        *every_estimator(TREE, confidence=ms.SoftmaxResponse()),
        ms.PlugInRule(TREE, by="prediction", novelty=IsolationForest(n_estimators=3)),
        ms.ConformalSelectiveClassifier(
            RandomForestClassifier(3, random_state=0), confidence=ms.EnsembleAgreement()
        ),
        ms.SelectiveRegressor(Ridge(), variance_estimator=Ridge()),
    ]
)
def test_scikit_learn_checks(estimator, check, routing):
    with config_context(enable_metadata_routing=routing):
        check(estimator)


def test_import_loads_no_plotting_and_no_extra():
    heavy = ["matplotlib", "torch", "dice_ml", "lore_sa", "dask", "polars", "jinja2"]
    code = f"import sys, mapie_scce; print([m for m in {heavy} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


FEW_QUERIES = ms.EstimatedDistance(BoundarySearch(fit_queries=200))


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@parametrize_with_checks(
    [
        ms.ConformalSelectiveClassifier(TREE, confidence=confidence)
        for confidence in (FEW_QUERIES, ms.OutcomeConfidence(FEW_QUERIES))
    ]
)
def test_scikit_learn_checks_with_the_one_query_confidences(estimator, check):
    check(estimator)
