"""Ordinary programs that know nothing of blasshim: `python bench/workloads.py NAME`.

Each prints a few numbers of its answer, chosen so that the signs of vectors do not matter.
"""

import json
import sys

import numpy as np

rng = np.random.default_rng(0)


def samples(rows, columns):
    """Correlated features with a decaying spectrum, and a noisy linear response."""
    x = rng.random((rows, columns))
    x -= 0.5
    x *= np.geomspace(1, 0.01, columns)
    x[:, :50] += rng.random((rows, 1))
    return x, x[:, :200].sum(1) / 10 + rng.standard_normal(rows)


def pca():
    from sklearn.decomposition import PCA

    model = PCA(50, svd_solver="full").fit(samples(9000, 3700)[0])
    return model.explained_variance_


def ridge_cv():
    from sklearn.linear_model import RidgeCV

    model = RidgeCV(np.geomspace(0.1, 100, 4)).fit(*samples(6500, 7000))
    return model.alpha_, *model.coef_[:20]


def kernel_pca():
    from sklearn.decomposition import KernelPCA

    model = KernelPCA(kernel="cosine", eigen_solver="dense").fit(samples(6500, 500)[0])
    return model.eigenvalues_[:50]


def nmf():
    from sklearn.decomposition import NMF

    model = NMF(24, init="random", solver="mu", max_iter=200, tol=0, random_state=0)
    return model.fit(rng.random((8000, 8000))).reconstruction_err_, *model.components_[0, :20]


def relevance_regression():
    from sklearn.linear_model import ARDRegression

    model = ARDRegression(max_iter=4, threshold_lambda=1e12).fit(*samples(5000, 1300))
    return model.coef_[:20]


def least_squares():
    import statsmodels.api as sm

    x, y = samples(20_000, 2050)
    fit = sm.OLS(y, x).fit()
    return fit.rsquared, *fit.params[:10], *fit.bse[:10]


def logistic_glm():
    import statsmodels.api as sm

    x, y = samples(10_000, 1400)
    fit = sm.GLM(y > 2.5, x, sm.families.Binomial()).fit()
    return fit.deviance, *fit.params[:10]


def matrix_exponential():
    from scipy.linalg import expm

    rates = rng.random((6100, 6100)) / 150
    rates[np.diag_indices(6100)] -= rates.sum(1)
    return expm(rates)[0, :20]


def lanczos():
    from scipy.sparse.linalg import svds

    a = rng.random((8000, 8000))
    return svds(a, 30, v0=np.ones(8000), return_singular_vectors=False)


def deconvolution():
    from scipy.signal import fftconvolve

    blur = np.exp(-(np.mgrid[-12:13, -12:13, -12:13] ** 2).sum(0) / 40)
    blur /= blur.sum()
    image = estimate = 1 + rng.random((231, 231, 231))
    for _ in range(8):  # Richardson and Lucy's iteration
        ratio = image / fftconvolve(estimate, blur, "same")
        estimate = estimate * fftconvolve(ratio, blur, "same")
    return estimate[100, 100, :20]


def small_mixtures():
    from sklearn.mixture import GaussianMixture

    x = rng.standard_normal((300, 4))
    return [
        GaussianMixture(3, init_params="random", random_state=seed).fit(x).lower_bound_
        for seed in range(600)
    ]


def small_fits():
    from scipy.optimize import least_squares

    t = np.linspace(0, 1, 40)

    def fit(y):
        return least_squares(lambda p: p[0] * np.exp(-p[1] * t) + p[2] - y, np.ones(3)).x[1]

    return [fit(2 * np.exp(-3 * t) + rng.normal(0, 0.02, 40)) for _ in range(1200)]


LARGE = (
    *(pca, ridge_cv, kernel_pca, nmf, relevance_regression, least_squares, logistic_glm),
    *(matrix_exponential, lanczos, deconvolution),
)
SMALL = (small_mixtures, small_fits)

if __name__ == "__main__":
    print(json.dumps(list(map(float, globals()[sys.argv[1]]()))))
