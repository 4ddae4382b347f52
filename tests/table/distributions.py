"""Densities, moments, samples and divergences of the distributions, against SciPy."""

import importlib
import itertools

import numpy as np
from scipy import special, stats

from tests.table.elementary import ABSENT
from tests.table.row import Row, fixed, floats, ints, positive

REAL, POSITIVE, CHANCE = floats(2), floats(2, low=0.8, high=2.5), floats(2, low=0.2, high=0.8)
UNIT = floats(3, 2, low=0.1, high=0.9)

# Name: the parameters, SciPy's distribution of them, outcomes, and the members besides log_prob.
# A member after "|" is one that Chainer lacks.
SCALAR = {
    "Normal": ({"loc": REAL, "scale": POSITIVE}, stats.norm, floats(3, 2),
               "entropy mean variance stddev prob cdf icdf log_cdf survival_function "
               "log_survival_function"),
    "Normal-log": ({"loc": REAL, "log_scale": floats(2, low=-1, high=1)},
                   lambda loc, log: stats.norm(loc, np.exp(log)), floats(3, 2), "entropy stddev"),
    "Cauchy": ({"loc": REAL, "scale": POSITIVE}, stats.cauchy, floats(3, 2), "entropy cdf icdf"),
    "Gumbel": ({"loc": REAL, "scale": POSITIVE}, stats.gumbel_r, floats(3, 2),
               "entropy mean variance | cdf icdf stddev"),
    "Laplace": ({"loc": REAL, "scale": POSITIVE}, stats.laplace, floats(3, 2),
                "entropy mean variance stddev prob cdf icdf"),
    "Uniform": ({"low": floats(2, high=0), "high": floats(2, low=1)},
                lambda low, high: stats.uniform(low, high - low), UNIT,
                "entropy mean variance stddev cdf icdf"),
    "Uniform-scale": ({"loc": floats(2, low=-1, high=0), "scale": floats(2, low=2, high=3)},
                      stats.uniform, UNIT, "entropy mean"),
    "Exponential": ({"lam": POSITIVE}, lambda lam: stats.expon(0, 1 / lam), positive(3, 2),
                    "entropy mean variance cdf icdf"),
    "Gamma": ({"k": POSITIVE, "theta": POSITIVE}, lambda k, theta: stats.gamma(k, 0, theta),
              positive(3, 2), "entropy mean variance | prob"),
    "Chisquare": ({"k": POSITIVE}, stats.chi2, positive(3, 2), "entropy mean variance"),
    "Beta": ({"a": POSITIVE, "b": POSITIVE}, stats.beta, UNIT, "entropy mean variance"),
    "LogNormal": ({"mu": REAL, "sigma": CHANCE},
                  lambda mu, sigma: stats.lognorm(sigma, 0, np.exp(mu)), positive(3, 2),
                  "entropy mean variance"),
    "Pareto": ({"scale": CHANCE, "alpha": floats(2, low=3, high=5)},
               lambda scale, alpha: stats.pareto(alpha, 0, scale), floats(3, 2, low=1),
               "entropy mean variance"),
    "Bernoulli": ({"p": CHANCE}, stats.bernoulli, ints(2, 3, 2),
                  "entropy mean variance stddev prob"),
    "Bernoulli-logit": ({"logit": REAL}, lambda logit: stats.bernoulli(special.expit(logit)),
                        ints(2, 3, 2), "entropy mean variance prob"),
    "Geometric": ({"p": CHANCE}, stats.geom, ints(5, 3, 2, low=1), "mean variance"),
    "Poisson": ({"lam": POSITIVE}, stats.poisson, ints(5, 3, 2), "mean variance"),
}  # fmt: skip
_IN_SCIPY = {
    "variance": "var", "stddev": "std", "icdf": "ppf", "log_cdf": "logcdf", "prob": "pdf",
    "log_prob": "logpdf", "survival_function": "sf", "log_survival_function": "logsf",
}  # fmt: skip
_MOMENTS = ("entropy", "mean", "variance", "stddev")


def _package(F):
    package = importlib.import_module(F.__name__.partition(".")[0])
    return package, importlib.import_module(f"{package.__name__}.distributions")


def _made(F, name, values):
    kind = getattr(_package(F)[1], name.partition("-")[0])
    return kind(**dict(zip(SCALAR[name][0], values, strict=True)))


def _member_row(name, member, **options):
    parameters, model, outcomes, _ = SCALAR[name]
    count = len(parameters)

    def call(F, *xs):
        value = getattr(_made(F, name, xs[:count]), member)
        return value(*(F.cast(x, xs[0].dtype) for x in xs[count:])) if callable(value) else value

    def reference(*xs):
        frozen, method = model(*xs[:count]), _IN_SCIPY.get(member, member)
        method = method if hasattr(frozen.dist, "pdf") else method.replace("pdf", "pmf")
        return getattr(frozen, method)(*xs[count:])

    arguments = [] if member in _MOMENTS else [UNIT if member == "icdf" else outcomes]
    inputs = [*parameters.values(), *arguments]
    return Row(f"{name}-{member}", call, reference, inputs, slack=3, **options)


def _divergence(p, q):
    if not hasattr(p.dist, "pdf"):
        return p.expect(lambda x: p.logpmf(x) - q.logpmf(x))
    # Over the quantiles of p, in pieces that end where a density may have a kink.
    edges = sorted({0, 0.5, 1, float(p.cdf(q.median()))})
    nodes, weights = special.roots_legendre(80)
    stretch = np.tanh(np.pi / 2 * np.sinh(3 * nodes))  # crowds the nodes at the singular ends
    weights = weights * (1 - stretch**2) * np.pi / 2 * np.cosh(3 * nodes) * 3
    total = 0
    for a, b in itertools.pairwise(edges):
        x = p.ppf(np.clip((a + b) / 2 + (b - a) / 2 * stretch, 1e-15, 1 - 1e-15))
        total += (b - a) / 2 * weights @ (p.logpdf(x) - q.logpdf(x))
    return total


def _scalar_rows(name):
    shared, _, added = SCALAR[name][3].partition("|")
    yield from (_member_row(name, member) for member in ["log_prob", *shared.split()])
    yield from (_member_row(name, member, unlike_chainer=ABSENT) for member in added.split())


def _kl_row(name, first, second):
    def call(F, *xs):
        p, q = (_made(F, name, part) for part in (xs[: len(first)], xs[len(first) :]))
        return _package(F)[0].kl_divergence(p, q)

    def reference(*xs):
        model = SCALAR[name][1]
        return _divergence(model(*xs[: len(first)]), model(*xs[len(first) :]))

    inputs = [fixed(value, float) for value in (*first, *second)]
    return Row(f"{name}-kl", call, reference, inputs, slack=3)


def _row(name, call, reference, *inputs, **options):
    """A row whose `call` gets F, the distributions' module and `kl_divergence`."""

    def with_modules(F, *xs):
        package, D = _package(F)
        return call(F, D, package.kl_divergence, *xs)

    return Row(name, with_modules, reference, inputs, slack=3, **options)


def _tril(rng):
    return np.tril(rng.uniform(-0.5, 0.5, (2, 3, 3))) + 1.5 * np.eye(3)


def _gaussians(loc, factor):
    return [
        stats.multivariate_normal(m, np.tril(a) @ np.tril(a).T)
        for m, a in zip(loc, factor, strict=True)
    ]


def _mvn(D, loc, factor):
    return D.MultivariateNormal(loc, scale_tril=factor * factor.xp.tri(3, dtype=factor.dtype))


def _gaussian_kl(p, q):
    return -p.entropy() - q.logpdf(p.mean) + np.trace(np.linalg.solve(q.cov, p.cov)) / 2


def _dirichlet_kl(a, b):
    """A Dirichlet vector is a chain of independent beta variables."""
    return sum(
        _divergence(stats.beta(a[i], sum(a[i + 1 :])), stats.beta(b[i], sum(b[i + 1 :])))
        for i in range(len(a) - 1)
    )


def _members(d, x, *names):
    return [d.log_prob(x), *(getattr(d, name) for name in names)]


def _shares(x):
    return special.softmax(x, -1)


def _each(draw, calls):
    """Draw the samples of one distribution of the batch after another."""
    rng = np.random.RandomState(0)
    return np.stack([draw(rng, *arguments) for arguments in calls], 1)


_FLOAT32_ONLY = {"unlike_chainer": "It computes this in float32 only."}
_LOGITS, _ALPHA = floats(2, 3), floats(3, low=1.2, high=3)

ROWS = [
    *(row for name in SCALAR for row in _scalar_rows(name)),
    *(_kl_row(*case) for case in [
        ("Normal", (1, 0.5), (-1, 2)), ("Normal-log", (1, 0.5), (0, -0.25)),
        ("Gumbel", (1, 0.5), (0, 2)), ("Laplace", (1, 0.5), (-1, 2)),
        ("Uniform", (0, 1), (-1, 2)), ("Exponential", (2,), (0.5,)), ("Gamma", (2, 0.5), (3, 2)),
        ("Beta", (2, 3), (1.5, 4)), ("LogNormal", (1, 0.5), (0, 2)), ("Pareto", (2, 3), (1, 4)),
        ("Bernoulli", (0.25,), (0.5,)), ("Bernoulli-logit", (2,), (-1,)),
        ("Geometric", (0.5,), (0.25,)), ("Poisson", (2,), (3.5,)),
    ]),
    _row("Categorical", lambda F, D, kl, x, t: _members(D.Categorical(logit=x), t, "entropy", "p"),
         lambda x, t: [np.log(_shares(x))[[0, 1], t], stats.entropy(_shares(x), axis=1),
                       _shares(x)],
         _LOGITS, ints(3, 4, 2)),
    *(_row(f"{name}-kl",
           lambda F, D, kl, *xs, n=name: kl(*(getattr(D, n)(F.softmax(x)) for x in xs)),
           lambda *xs: stats.entropy(*map(_shares, xs), axis=1), _LOGITS, _LOGITS)
      for name in ("Categorical", "OneHotCategorical")),
    _row("OneHotCategorical",
         lambda F, D, kl, x: _members(D.OneHotCategorical(F.softmax(x)),
                                      np.eye(3, dtype=x.dtype)[[2, 0]], "mean", "variance"),
         lambda x: [np.log(_shares(x))[[0, 1], [2, 0]], *stats.bernoulli(_shares(x)).stats()],
         _LOGITS),
    _row("Dirichlet",
         lambda F, D, kl, a, x: _members(D.Dirichlet(a), F.softmax(x),
                                         "entropy", "mean", "variance"),
         lambda a, x: [(d := stats.dirichlet(a)).logpdf(_shares(x).T), d.entropy(),
                       d.mean(), d.var()],
         _ALPHA, _LOGITS),
    _row("Dirichlet-kl", lambda F, D, kl, *xs: kl(*map(D.Dirichlet, xs)), _dirichlet_kl,
         _ALPHA, _ALPHA),
    _row("MultivariateNormal",
         lambda F, D, kl, m, a, x: _members(_mvn(D, m, a), x, "entropy", "mean", "covariance"),
         lambda m, a, x: list(zip(*(
             (d.logpdf(point), d.entropy(), d.mean, d.cov)
             for d, point in zip(_gaussians(m, a), x, strict=True)), strict=True)),
         floats(2, 3), _tril, floats(2, 3), **_FLOAT32_ONLY),
    _row("MultivariateNormal-kl", lambda F, D, kl, *xs: kl(_mvn(D, *xs[:2]), _mvn(D, *xs[2:])),
         lambda *xs: np.array([*map(_gaussian_kl, _gaussians(*xs[:2]), _gaussians(*xs[2:]))]),
         floats(2, 3), _tril, floats(2, 3), _tril, **_FLOAT32_ONLY),
    _row("Independent",
         lambda F, D, kl, m, s, x: [*_members(d := D.Independent(D.Normal(m, s)), x, "entropy"),
                                    d.cdf(x), kl(d, D.Independent(D.Normal(x, s)))],
         lambda m, s, x: [(d := stats.norm(m, s)).logpdf(x).sum(1), d.entropy().sum(1),
                          d.cdf(x).prod(1), (((x - m) / s) ** 2).sum(1) / 2],
         floats(2, 3), floats(2, 3, low=1), floats(2, 3)),
    *(_row(f"{name}-sample", lambda F, D, kl, *xs, n=name: _made(F, n, xs).sample(3),
           lambda *xs, f=draw: f(np.random.RandomState(0), *xs, size=(3, 2)),
           *SCALAR[name][0].values(), **options)
      for name, draw, options in [
          ("Normal", np.random.RandomState.normal, {}),
          ("Gumbel", np.random.RandomState.gumbel, {}),
          ("Laplace", np.random.RandomState.laplace, {}),
          ("Uniform", np.random.RandomState.uniform, {}),
          ("LogNormal", np.random.RandomState.lognormal, {}),
          ("Exponential", lambda rng, lam, size: rng.exponential(1 / lam, size), {}),
          ("Cauchy", lambda rng, loc, scale, size: loc + scale * rng.standard_cauchy(size), {}),
          ("Pareto", lambda rng, scale, alpha, size: scale * (1 + rng.pareto(alpha, size)),
           {"unlike_chainer": "Its samples have no gradient in alpha."}),
          *((name, getattr(np.random.RandomState, name.lower()), {"order": 0})
            for name in ("Gamma", "Beta", "Chisquare", "Geometric")),
          ("Poisson", np.random.RandomState.poisson, {"order": 0, **_FLOAT32_ONLY}),
          ("Bernoulli", lambda rng, p, size: rng.binomial(1, p, size), {"order": 0}),
      ]),
    _row("Categorical-sample", lambda F, D, kl, x: D.Categorical(logit=x).sample(9),
         lambda x: _each(np.random.RandomState.choice, [(3, 9, True, p) for p in _shares(x)]),
         _LOGITS, order=0, dtypes=("float32", "float64")),
    _row("OneHotCategorical-sample",
         lambda F, D, kl, x: D.OneHotCategorical(F.softmax(x)).sample(9),
         lambda x: np.eye(3)[
             _each(np.random.RandomState.choice, [(3, 9, True, p) for p in _shares(x)])],
         _LOGITS, order=0, dtypes=("float32", "float64")),
    _row("Dirichlet-sample", lambda F, D, kl, alpha: D.Dirichlet(alpha).sample(4),
         lambda alpha: _each(np.random.RandomState.dirichlet, [(a, 4) for a in alpha]),
         positive(2, 3), order=0, **_FLOAT32_ONLY),
    _row("MultivariateNormal-sample", lambda F, D, kl, *xs: _mvn(D, *xs).sample(4),
         lambda m, a: m + np.einsum("bij,nbj->nbi", a, np.random.RandomState(0).randn(4, 2, 3)),
         floats(2, 3), _tril),
]  # fmt: skip
