import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal

import kernelbench as kb
from kernelbench import plotting


@pytest.fixture
def ax():
    before = dict(matplotlib.rcParams)
    figure, (axes,) = plotting.panels()
    yield axes
    assert plotting.render(figure).startswith(b"\x89PNG")
    assert axes.get_xlabel() or not axes.axison
    assert dict(matplotlib.rcParams) == before


def drawn(ax, label):
    return next(artist for artist in ax.get_children() if artist.get_label() == label)


def band_height(ax, label):
    points = pd.DataFrame(drawn(ax, label).get_paths()[0].vertices).groupby(0)[1]
    return (points.max() - points.min()).to_numpy()


def test_margins_pass_through_the_support_vectors(reference, ax):
    X, y = reference("sep12")
    assert (
        plotting.decision_regions(kb.SVC("linear", C=10).fit(X, y), X, y, ax, numbered=True) is ax
    )
    lines = {
        c.levels[0]: np.polyfit(*c.get_paths()[0].vertices.T, 1)
        for c in ax.collections
        if isinstance(c, ContourSet)
    }
    for row, level in ((6, 1), (7, -1), (11, -1)):
        assert np.polyval(lines[level], X["x"][row - 1]) == pytest.approx(X["y"][row - 1])
    assert sorted(map(tuple, drawn(ax, "support vector").get_offsets())) == [
        (2, 5.5),
        (3.5, 2),
        (5, 2),
    ]
    assert (ax.get_xlabel(), ax.get_ylabel(), len(ax.texts)) == ("x", "y", 12)


def test_multiclass_regions(wave, ax):
    X, y = wave[0], np.digitize(wave[0][:, 0], [-0.5, 0.5])
    plotting.decision_regions(kb.SVC("linear", C=100).fit(X, y), X, y, ax, resolution=51)
    assert ax.images[0].get_array()[25, [0, -1]].tolist() == [0, 2]


@pytest.mark.parametrize(
    "model", [kb.SVC(probability=True), kb.GPClassifier(hyperparameters="mode")], ids=repr
)
def test_probability_contours(model, wave, ax):
    model.fit(X := wave[0], y := wave[1] > 0)
    plotting.decision_regions(model, X, y, ax)
    (line,) = (c for c in ax.collections if isinstance(c, ContourSet) and c.levels[0] == 0.75)
    assert_allclose(model.predict_proba(line.get_paths()[0].vertices)[:, 1], 0.75, atol=1e-2)


def test_the_band_of_counts_is_their_interval(rng, ax):
    x = np.linspace(0, 5, 40)[:, None]
    model = kb.GPRegressor(likelihood="poisson", hyperparameters="mode")
    plotting.fit(model.fit(x, y := rng.poisson(x[:, 0])), x, y, ax)
    lower, upper = model.predict_interval(x[[0, -1]])
    assert_array_equal(band_height(ax, "95% interval")[[0, -1]], upper - lower)


def test_one_class_regions(wave, ax):
    model = kb.OneClassSVM(nu=0.2).fit(X := wave[0])
    plotting.decision_regions(model, X, ax=ax, resolution=51)
    assert_array_equal(drawn(ax, "outlier").get_offsets(), X[model.decision_function(X) < 0])
    assert ax.images[0].get_array()[25, [0, 25]].tolist() == [1, 0]


def test_a_quantile_and_a_learned_tube(ax):
    x, y = kb.datasets.make_sinc(noise=0.1)
    plotting.fit(quantile := kb.SVR(quantile=0.9).fit(x, y), x, y, ax)
    grid, values = drawn(ax, "0.9 quantile").get_data()
    assert_allclose(values, quantile.predict(grid[:, None]))
    plotting.fit(tube := kb.NuSVR().fit(x, y), x, y, ax)
    assert_allclose(band_height(ax, "ε-tube"), 2 * tube.epsilon_)


def test_tube_and_band(ax):
    x, y = kb.datasets.make_sinc()
    plotting.fit(kb.SVR(epsilon=0.07).fit(x, y), x, y, ax)
    assert_allclose(band_height(ax, "ε-tube"), 0.14)
    plotting.fit(gp := kb.GPRegressor().fit(x, y), x, y, ax)
    assert_allclose(
        band_height(ax, "±2σ"), 4 * gp.predict(np.linspace(1, 100, 600)[:, None], True)[1]
    )


def test_loss_profile_and_samples(ax):
    errors, loss = plotting.epsilon_loss(0.5, ax).lines[0].get_data()
    assert np.interp([0.3, -1.5], errors, loss).tolist() == [0, 1]
    x, k = plotting.profile("rbf(gamma=2)", ax).lines[-1].get_data()
    assert_allclose(k, np.exp(-2 * x**2))
    assert plotting.samples([2, 1], [[5], [7]], ax).lines[-1].get_ydata().tolist() == [7, 5]


def test_gram(wave, ax):
    assert_allclose(plotting.gram("linear", wave[0], ax).images[0].get_array(), wave[0] @ wave[0].T)


def test_search_plots_show_the_best_score(wave, ax):
    search = kb.SVRCV([kb.kernels.RBF(gamma=g) for g in (0.1, 1)], [1, 10, 100], cv=3).fit(*wave)
    best = np.sqrt(-search.best_score_)
    assert (
        min(line.get_ydata().min() for line in plotting.validation_curve(search).lines[:2]) == best
    )
    assert plotting.search_map(search, ax).images[0].get_array().min() == best
    assert ax.get_ylabel() == "γ"


def test_weights_and_lengthscales(wave, ax):
    X = pd.DataFrame(wave[0], columns=["$a_$", "b"])
    models = [kb.MKLRegressor(kb.kernels.one_per_column(X), p).fit(X, wave[1]) for p in (1, np.inf)]
    assert_allclose(
        [bar.get_width() for bar in plotting.weights(models[0], ax).patches], models[0].weights_
    )
    line = plotting.weights_vs_p(models).lines[0]
    assert_allclose(line.get_ydata(), [models[0].weights_[0], 0.5])
    other = plotting.lengthscales(kb.SVR(kb.kernels.RBF(width=3)).fit(X, wave[1]), X)
    assert_allclose(other.collections[0].get_offsets()[:, 0], 3)
    assert other.get_yticklabels()[0].get_text() == r"\$a_\$"


def test_study_plots(wave, ax):
    result = kb.compare(*wave, ["mean", "linear"])
    rows = result.predictions.query("model == 'linear'")
    assert_array_equal(
        result.plot(ax).collections[0].get_offsets(), rows[["observed", "predicted"]]
    )
    assert_allclose(
        plotting.residuals(result).collections[0].get_offsets()[:, 1],
        rows["observed"] - rows["predicted"],
    )
    assert_allclose(
        plotting.fold_scores(result).collections[1].get_offsets()[:, 0], result.folds["rmse"][5:]
    )
    assert_allclose(*drawn(plotting.calibration(result), "mean").get_data(), atol=0.2)


def test_time_series_plots(ax, rng):
    t = pd.period_range("2020-01", periods=60, freq="M")
    y = pd.Series(np.sin(np.arange(60) * np.pi / 6) + rng.normal(0, 0.1, 60), t)
    model = kb.Forecaster().fit(t, y)
    mean, std = model.predict(t, return_std=True)
    assert_allclose(
        band_height(plotting.series(t, y, mean, std, ax, rows=slice(10, 20)), "±2σ"), 4 * std[10:20]
    )
    table = model.forecast(5)
    assert_allclose(
        band_height(plotting.forecast(model, 5), "95%"), table["upper"] - table["lower"]
    )
    strips = plotting.components(model).child_axes
    assert_allclose(sum(strip.lines[0].get_ydata() for strip in strips), mean)
    result = kb.backtest(model, t, y, horizon=4, n_splits=2)
    assert_array_equal(drawn(result.plot(), "gp").get_ydata(), result.predictions["predicted"][:4])
    assert_array_equal(
        plotting.horizon_scores(result).lines[0].get_ydata(), result.by_horizon.loc["gp", "rmse"]
    )
    matplotlib.pyplot.close("all")
