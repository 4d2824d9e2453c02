"""The regularised Dirichlet fit of Blum et al. 2018, section III-B."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln, polygamma

_MAX_ITERATIONS = 200
_MAX_HALVINGS = 60
_TOLERANCE = 1e-10


def fit_dirichlet(
    mean_log: NDArray[np.float64], mean_log_other: NDArray[np.float64], beta: float, delta: float
) -> NDArray[np.float64]:
    """(K,) concentrations for one true class, by damped Newton steps on the concave objective

        J(a) = (1 - beta) [lnG(sum a) - sum lnG(a)] + a . (s - beta s') - delta a . a

    where s is the mean of ln p over the class's pixels and s' the mean over all others. The paper
    prints a second logarithm on s, which is a misprint. With beta > 0, J needs delta > 0.
    """
    if beta > 0 and delta <= 0:
        raise ValueError("beta above 0 needs delta above 0, or the objective has no maximum")
    pull = mean_log - beta * mean_log_other

    def objective(alpha: NDArray[np.float64]) -> float:
        normaliser = gammaln(alpha.sum()) - gammaln(alpha).sum()
        return float((1 - beta) * normaliser + alpha @ pull - delta * alpha @ alpha)

    alpha = np.ones_like(pull)
    for _ in range(_MAX_ITERATIONS):
        gradient = (1 - beta) * (digamma(alpha.sum()) - digamma(alpha)) + pull - 2 * delta * alpha
        # The Hessian is a diagonal plus a constant, which Sherman-Morrison inverts in O(K).
        diagonal = -(1 - beta) * polygamma(1, alpha) - 2 * delta
        constant = (1 - beta) * polygamma(1, alpha.sum())
        shift = (gradient / diagonal).sum() / (1 / constant + (1 / diagonal).sum())
        step = (shift - gradient) / diagonal
        if gradient @ step < _TOLERANCE**2 or np.abs(step / alpha).max() < _TOLERANCE:
            break
        start = objective(alpha)
        for _ in range(_MAX_HALVINGS):
            if (alpha + step > 0).all() and objective(alpha + step) > start:
                break
            step /= 2
        else:
            break  # No step helps any more: this is the maximum, to float precision.
        alpha = alpha + step
    return alpha
