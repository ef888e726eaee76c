"""Platt calibration, the SVMs and the Gaussian mixture against scikit-learn and SciPy."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture as ReferenceMixture
from sklearn.svm import SVC

from tests.structures.helpers import init_stage
from textcrf_torch.nn.gaussian_mixture import GaussianMixture
from textcrf_torch.nn.platt import Platt
from textcrf_torch.nn.svm import LinearScorer, RbfScorer


@pytest.mark.parametrize("coefficients", [[0.6], [1.2, -0.7]])
def test_platt_matches_logistic_regression(coefficients):
    torch.manual_seed(0)
    inputs = torch.randn(20000, len(coefficients)) + 0.3
    labels = torch.rand(20000) < (inputs @ torch.tensor(coefficients) - 1).sigmoid()
    scores, *covariates = inputs.T
    platt = Platt(has_covariate=bool(covariates))
    platt.fit(scores, labels, *covariates)
    expected = LogisticRegression(alpha=1e-6).fit(inputs, labels).predict_proba(inputs)[:, 1]
    np.testing.assert_allclose(platt(scores, *covariates).sigmoid(), expected, atol=2e-3)


def test_platt_ignores_a_constant_covariate():
    torch.manual_seed(0)
    scores, platt = 2 * torch.randn(200), Platt(has_covariate=True)
    platt.fit(scores, torch.rand(200) < (scores - 2).sigmoid(), torch.full_like(scores, 0.8))
    assert abs(platt.c) < 0.05 and platt.b > 1


@pytest.mark.parametrize("row_count", [1, 2, 3, 5, 30])
def test_platt_never_inverts_scores(row_count):
    torch.manual_seed(row_count)
    for _ in range(8):
        platt = Platt(has_covariate=True)
        platt.fit(5 * torch.randn(row_count), torch.rand(row_count) < 0.5, torch.rand(row_count))
        assert platt.a < 0 and platt.b.isfinite()


@pytest.mark.parametrize("scorer", [LinearScorer(cost=2), RbfScorer(cost=2, gamma=1.5, num_centers=96)])
def test_scorers_match_libsvm(scorer):
    torch.manual_seed(0)
    features = torch.randn(2400, 3) * torch.tensor([1, 30, 0.1]) + 5
    is_text = (features[:, 0] - 5).square() + features[:, 1] / 20 + 0.3 * torch.randn(2400) > 1
    init_stage(scorer, 3).fit(features[:800], is_text[:800])
    scaled = scorer.scale_features(features)
    torch.testing.assert_close(torch.stack(scaled[:800].aminmax(dim=0)), torch.tensor([[-1.0] * 3, [1.0] * 3]))
    reference = SVC(C=2, kernel="rbf" if isinstance(scorer, RbfScorer) else "linear", gamma=1.5)
    expected = reference.fit(scaled[:800], is_text[:800]).decision_function(scaled[800:])
    scores = scorer(features[800:].requires_grad_())
    assert scores.requires_grad
    assert np.abs(scores.detach().numpy() - expected).mean() < 0.05


def test_mixture_likelihood_matches_scikit_learn():
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.normal(size=(600, 3)) @ rng.normal(size=(3, 3)), rng.normal(4, 1, (300, 3))])
    mixture = GaussianMixture(3, 2)
    mixture.fit(torch.tensor(rows))
    reference = ReferenceMixture(2, random_state=0, reg_covar=0.02).fit(rows / rows.std(0))
    expected = reference.score(rows / rows.std(0)) - np.log(rows.std(0)).sum()
    assert -mixture(torch.tensor(rows)).mean() == pytest.approx(expected, abs=0.01)
    expected = -stats.multivariate_normal(np.zeros(3)).logpdf(rows) - 1.5 * np.log(2 * np.pi)
    np.testing.assert_allclose(GaussianMixture(3, 1)(torch.tensor(rows)), expected, rtol=1e-4, atol=1e-4)
