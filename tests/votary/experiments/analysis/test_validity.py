import numpy as np

from votary.experiments.analysis.validity import MISMATCH_LOG_ODDS, mismatch_log_odds


def test_a_fair_split_is_not_called_broken_and_a_lopsided_one_is():
    random = np.random.default_rng(0)
    fair = [random.multinomial(50_000, [0.9, 0.1]).tolist() for _ in range(500)]
    assert max(mismatch_log_odds(counts, [0.9, 0.1]) for counts in fair) < MISMATCH_LOG_ODDS
    assert mismatch_log_odds([45_000, 4_400], [0.9, 0.1]) > MISMATCH_LOG_ODDS
