"""Public functions whose gradients are right, each with arguments inside its domain."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.spatial.transform
import numpy as np
import optax
from flax import nnx
from jax import nn
from jax.numpy import linalg
from jax.scipy import fft, integrate, ndimage, signal, special, stats
from jax.scipy import linalg as scipy_linalg
from jax.scipy.sparse.linalg import cg


class Function(NamedTuple):
    """`f(*arguments)` is differentiated for every argument."""

    name: str
    f: Callable[..., Any]
    arguments: tuple[Any, ...]


class _Draws:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def normal(self, *shape: int) -> np.ndarray:
        return self.rng.normal(size=shape or (3, 4))

    def positive(self, *shape: int) -> np.ndarray:
        return self.rng.uniform(0.5, 3, shape or (3, 4))

    def share(self, *shape: int) -> np.ndarray:
        return self.rng.uniform(0.1, 0.9, shape or (3, 4))

    def simplex(self) -> np.ndarray:
        return self.rng.dirichlet(np.full(4, 5), 3)

    def complex(self, *shape: int) -> np.ndarray:
        return self.normal(*shape) + 1j * self.normal(*shape)

    def square(self) -> np.ndarray:
        return self.normal(4, 4) + 3 * np.eye(4)

    def definite(self) -> np.ndarray:
        root = self.normal(4, 4)
        return root @ root.T + np.eye(4)


def corpus(seed: int = 0) -> dict[str, list[Function]]:
    draw = _Draws(seed)
    libraries = {
        "jax.nn": _nn,
        "jax.numpy.linalg": _linalg,
        "jax.scipy": _scipy,
        "Optax": _optax,
        "Flax NNX": _nnx,
    }
    return {name: list(functions(draw)) for name, functions in libraries.items()}


def _each(module: Any, names: str, *draws: Callable[[], Any], **options: Any) -> Iterator[Function]:
    for name in names.split():
        f = module
        for part in name.split("."):
            f = getattr(f, part)
        label = name + "".join(f", {k}={v!r}" for k, v in options.items() if np.isscalar(v))
        yield Function(label, partial(f, **options), tuple(draw() for draw in draws))


def _nn(d: _Draws) -> Iterator[Function]:
    yield from _each(
        nn,
        "relu relu6 sigmoid softplus sparse_plus sparse_sigmoid soft_sign silu log_sigmoid "
        "leaky_relu hard_sigmoid hard_silu hard_tanh elu celu selu gelu glu squareplus mish tanh "
        "softmax log_softmax logsumexp standardize",
        lambda: 2 * d.normal(),
    )
    yield from _each(nn, "gelu", d.normal, approximate=False)
    yield from _each(nn, "softmax log_softmax", d.normal, where=np.arange(12).reshape(3, 4) % 3 > 0)
    heads = [partial(d.normal, 1, 4, 2, 3)] * 3
    yield from _each(nn, "dot_product_attention", *heads)
    yield from _each(nn, "dot_product_attention", *heads, is_causal=True)


def _linalg(d: _Draws) -> Iterator[Function]:
    vector = partial(d.normal, 4)
    yield from _each(linalg, "det slogdet inv cond trace", d.square)
    yield from _each(linalg, "cholesky eigh eigvalsh", d.definite)
    yield from _each(linalg, "norm matrix_norm vector_norm pinv svdvals", d.normal)
    yield from _each(linalg, "norm", d.normal, ord="nuc")
    yield from _each(linalg, "norm", d.normal, ord=1)
    yield from _each(linalg, "svd", d.normal, full_matrices=False)
    yield from _each(linalg, "qr", partial(d.normal, 4, 3))
    yield from _each(linalg, "matrix_power", d.square, n=3)
    yield from _each(linalg, "solve", d.square, vector)
    yield from _each(linalg, "lstsq", partial(d.normal, 4, 3), vector)
    yield from _each(linalg, "outer vecdot", vector, vector)
    yield from _each(linalg, "cross", partial(d.normal, 3), partial(d.normal, 3))
    yield from _each(linalg, "matmul tensordot", d.square, d.square)
    yield Function("multi_dot", lambda *a: linalg.multi_dot(a), (d.normal(), d.square(), vector()))
    yield Function(
        "cholesky, rank 2 with a jitter of 1e-6",
        lambda a: linalg.cholesky(a @ a.T + 1e-6 * jnp.eye(4, dtype=a.dtype)),
        (d.normal(4, 2) / 2,),
    )
    matrix = partial(d.complex, 3, 3)
    for name, f, arguments in (
        *_each(linalg, "det slogdet inv norm pinv svdvals eigvalsh qr", matrix),
        *_each(linalg, "solve matmul vecdot", matrix, matrix),
    ):
        yield Function(f"{name}, complex", f, arguments)


def _scipy(d: _Draws) -> Iterator[Function]:
    vector = partial(d.normal, 4)
    yield from _each(special, "erf erfc expit ndtr log_ndtr i0 i0e i1 i1e logsumexp", d.normal)
    yield from _each(special, "gammaln gamma digamma entr exp1", d.positive)
    yield from _each(special, "erfinv logit ndtri", d.share)
    yield from _each(special, "betaln xlogy xlog1py rel_entr kl_div gammainc", *[d.positive] * 2)
    yield from _each(special, "multigammaln", lambda: 1 + d.positive(), d=2)
    located = "norm.logpdf norm.cdf norm.logcdf cauchy.logpdf laplace.logpdf logistic.logpdf"
    yield from _each(stats, located, d.normal, d.normal, d.positive)
    yield from _each(stats, "gamma.logpdf chi2.logpdf t.logpdf", d.positive, d.positive)
    yield from _each(stats, "beta.logpdf", d.share, d.positive, d.positive)
    yield from _each(stats, "vonmises.logpdf", d.normal, d.positive)
    yield from _each(stats, "multivariate_normal.logpdf", vector, vector, d.definite)
    yield Function("poisson.logpmf", partial(stats.poisson.logpmf, np.arange(4)), (d.positive(4),))
    yield from _each(scipy_linalg, "lu", d.square)
    yield from _each(scipy_linalg, "cholesky", d.definite)
    yield from _each(scipy_linalg, "expm", lambda: d.normal(3, 3) / 2)
    yield from _each(scipy_linalg, "solve_triangular", d.square, vector)
    yield from _each(scipy_linalg, "toeplitz block_diag", vector, vector)
    yield Function(
        "cho_solve",
        lambda a, b: scipy_linalg.cho_solve(scipy_linalg.cho_factor(a), b),
        (d.definite(), vector()),
    )
    yield Function(
        "sparse.linalg.cg",
        lambda a, b: cg(a @ a.T + jnp.eye(4, dtype=a.dtype), b)[0],
        (d.normal(4, 4), vector()),
    )
    yield from _each(signal, "convolve fftconvolve", partial(d.normal, 7), vector)
    yield from _each(signal, "correlate2d", d.square, partial(d.normal, 2, 2))
    yield from _each(signal, "detrend", d.normal)
    yield from _each(fft, "dct", d.normal)
    yield from _each(integrate, "trapezoid", vector, lambda: d.positive(4).cumsum())
    yield from _each(ndimage, "map_coordinates", d.square, partial(d.positive, 2, 5), order=1)
    yield Function(
        "Rotation.from_rotvec",
        lambda turn, v: jax.scipy.spatial.transform.Rotation.from_rotvec(turn).apply(v),
        (d.normal(3), d.normal(3)),
    )
    yield Function("fftconvolve, complex", signal.fftconvolve, (d.complex(5), d.complex(3)))


def _optax(d: _Draws) -> Iterator[Function]:
    losses, labels = optax.losses, np.array([0, 3, 1])
    signs, unpadded = np.sign(d.normal()), np.zeros((2, 5))
    pairs = "l2_loss squared_error huber_loss log_cosh cosine_distance cosine_similarity"
    yield from _each(losses, pairs, d.normal, d.normal)
    yield from _each(
        losses,
        "softmax_cross_entropy safe_softmax_cross_entropy sigmoid_binary_cross_entropy "
        "sigmoid_focal_loss poly_loss_cross_entropy kl_divergence",
        d.normal,
        d.simplex,
    )
    yield from _each(
        losses,
        "softmax_cross_entropy_with_integer_labels multiclass_hinge_loss "
        "multiclass_perceptron_loss multiclass_sparsemax_loss",
        d.normal,
        labels=labels,
    )
    yield from _each(losses, "hinge_loss perceptron_loss", d.normal, targets=signs)
    yield from _each(losses, "ranking_softmax_loss", d.normal, labels=(signs > 0) * 1.0)
    yield from _each(losses, "ntxent", partial(d.normal, 4, 3), labels=np.array([0, 0, 1, 1]))
    yield from _each(losses, "triplet_margin_loss", d.normal, d.normal, d.normal)
    yield Function(
        "ctc_loss",
        lambda z: losses.ctc_loss(z, unpadded, np.array([[1, 2], [2, 2]]), unpadded[:, :2]),
        (d.normal(2, 5, 3),),
    )
    yield from _each(optax, "smooth_labels", d.simplex, alpha=0.1)
    yield from _each(optax, "safe_norm", d.normal, min_norm=1e-3)
    projections = "projection_simplex projection_l2_ball projection_l1_ball"
    yield from _each(optax.projections, projections, lambda: d.share(5))
    for name in ("adam", "lamb", "rmsprop"):
        yield Function(name, partial(_two_steps, getattr(optax, name)(0.1)), (d.normal(5),))


def _two_steps(optimizer: optax.GradientTransformation, w: Any) -> Any:
    """As in meta-learning, which differentiates through an optimiser."""
    state = optimizer.init(w)
    for _ in range(2):
        updates, state = optimizer.update(jnp.sin(w), state, w)
        w = optax.apply_updates(w, updates)
    return w


def _nnx(d: _Draws) -> Iterator[Function]:
    rngs = nnx.Rngs(int(d.rng.integers(2**31)))
    steps, image = (2, 5, 4), (2, 4, 4, 2)
    modules: dict[str, tuple[Any, tuple[int, ...]]] = {
        "Linear": (nnx.Linear(4, 3, rngs=rngs), steps),
        "LinearGeneral": (nnx.LinearGeneral(4, (2, 3), rngs=rngs), steps),
        "Einsum": (nnx.Einsum("nta,hab->nthb", (2, 4, 3), (2, 3), rngs=rngs), steps),
        "LoRALinear": (nnx.LoRALinear(4, 3, lora_rank=2, rngs=rngs), steps),
        "Conv": (nnx.Conv(2, 3, (3, 3), rngs=rngs), image),
        "ConvTranspose": (nnx.ConvTranspose(2, 2, (2, 2), (2, 2), rngs=rngs), image),
        "BatchNorm": (nnx.BatchNorm(4, rngs=rngs), steps),
        "LayerNorm": (nnx.LayerNorm(4, rngs=rngs), steps),
        "RMSNorm": (nnx.RMSNorm(4, rngs=rngs), steps),
        "GroupNorm": (nnx.GroupNorm(4, 2, rngs=rngs), steps),
        "Dropout": (nnx.Dropout(0.3, rngs=rngs), steps),
        "MultiHeadAttention": (nnx.MultiHeadAttention(2, 4, decode=False, rngs=rngs), steps),
        "RNN of SimpleCell": (nnx.RNN(nnx.SimpleCell(4, 3, dtype=None, rngs=rngs)), steps),
        "RNN of GRUCell": (nnx.RNN(nnx.GRUCell(4, 3, rngs=rngs)), steps),
        "RNN of LSTMCell": (nnx.RNN(nnx.LSTMCell(4, 3, rngs=rngs)), steps),
    }
    for name, (module, shape) in modules.items():
        graph, params, *rest = nnx.split(module, nnx.Param, ...)

        def f(params: Any, x: Any, graph: Any = graph, rest: Any = rest) -> Any:
            module = nnx.merge(graph, params, *rest, copy=True)
            if isinstance(module, nnx.RNN):  # whose carry starts in this dtype
                module.cell.param_dtype = x.dtype  # type: ignore[attr-defined]
            return module(x)

        yield Function(name, f, (jax.tree.map(np.float64, params), d.normal(*shape)))
    for pool in (nnx.max_pool, nnx.avg_pool):
        yield Function(pool.__name__, partial(pool, window_shape=(2, 2)), (d.normal(*image),))
    yield from _each(nnx, "dot_product_attention", *[partial(d.normal, 1, 4, 2, 3)] * 3)
