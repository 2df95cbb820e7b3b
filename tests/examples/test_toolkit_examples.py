import pytest
from scipy import stats

from examples import balancing_functions, disease_calibration, popularity_ranking, racing_bandit

pytestmark = pytest.mark.slow


def test_balanced_proposals_beat_uninformed_ones():
    variance = balancing_functions.main(bits=6)["variance"]
    assert variance["barker"] < variance["uninformed"]


@pytest.mark.filterwarnings("ignore:The simulated log-likelihood")
def test_the_approximate_spread_shrinks():
    few, *_, many, exact = disease_calibration.main(draws=1500)["sd of onset"]
    assert few > 1.1 * many
    assert many == pytest.approx(exact, rel=0.2)


def test_racing_has_the_regret_of_exact_thompson():
    final = racing_bandit.main(arms=3, rounds=50, bandits=15)
    assert stats.ttest_rel(final["racing"], final["exact"]).pvalue > 0.001


def test_popularity_wins_offline_and_loses_in_truth():
    table = popularity_ranking.main(items=10, draws=200).loc["promotion"]
    assert table["observed"].idxmax() == table["true"].idxmin() == "popularity"
