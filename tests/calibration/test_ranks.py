import numpy as np
from hypothesis import given, strategies as st

from mapie_scce._calibration._assessment import Assessment, Ranks

pairs = st.lists(
    st.tuples(st.sampled_from([-1, 0, 1e-300, 2, np.inf]), st.sampled_from([0, 0.3, 0.7])),
    min_size=1,
)


@given(pairs, pairs)
def test_ranks_compare_as_pairs_do(known, new):
    ranks, others = (Ranks(*np.array(values, dtype=float).T) for values in (known, new))
    assert ranks.count_up_to(others).tolist() == [sum(k <= n for k in known) for n in new]
    assert ranks.at_least(others.at(0)).tolist() == [k >= new[0] for k in known]
    assert [known[i] for i in ranks.order()] == sorted(known)


def test_an_assessment_is_split_and_joined_with_its_columns():
    rows = Assessment(np.arange(4), np.arange(4.0), columns={"cost": np.arange(4) * 2})
    joined = Assessment.join([rows.take(np.array([3])), rows.take(np.array([0, 1]))])
    assert joined.prediction.tolist() == [3, 0, 1]
    assert joined.columns["cost"].tolist() == [6, 0, 2]
    assert joined.group is None
