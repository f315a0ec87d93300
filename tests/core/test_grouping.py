import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bandit_lib.core.grouping import group_rows


@given(st.lists(st.sampled_from([0, 1, 2, 255, 256, 65_535, 65_536])))
def test_groups_match_a_mask_for_each_key(values):
    keys = np.array(values, np.int64)
    groups = [(key, rows.tolist()) for key, rows in group_rows(keys)]
    assert groups == [
        (k, np.flatnonzero(keys == k).tolist()) for k in sorted({*values})
    ]
