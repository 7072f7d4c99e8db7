"""A layer that is a Hopfield net: its output is where its graded units come to rest."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.sparse.linalg import cg
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jnn.core.checks import as_key, is_concrete, require_count, require_finite, require_positive
from jnn.core.devices import matmul
from jnn.core.loops import bounded_while
from jnn.core.memory import require_memory
from jnn.core.pytrees import Record
from jnn.core.tables import by_path
from jnn.hopfield.nets.graded import Graded, graded
from jnn.hopfield.nets.graded_units import descend, energy_terms, fixed_point_residual, slope
from jnn.layers.base import Layer, Params, as_arrays, require_width
from jnn.layers.context import Context
from jnn.layers.dense import affine, affine_gradients, as_rows, bias_gradient
from jnn.layers.initializers import affine_params
from jnn.layers.parameters import require_params

Layers = tuple[Array, ...]
"""An array of shape (*batch, width) for each layer after the input."""
Nudge = Callable[[Array], Array]
"""From the output layer's states to a field that is added to theirs."""

_SWEEPS_PER_CHECK = 8


class Relaxation(Record):
    """Where each example's units ended, as `Equilibrium.relax` gives it."""

    states: Layers
    """Of each layer after the input. The last is the output."""
    energy: Float[Array, " *batch"]
    sweeps: Int[Array, " *batch"]
    converged: Bool[Array, " *batch"]
    """Whether every unit is within the tolerance of its response."""

    def or_nan(self, values: Array) -> Array:
        """`values`, of shape (*batch, width), with NaN for the examples that are not at rest."""
        return values * jnp.where(self.converged, 1, jnp.nan).astype(values.dtype)[..., None]


class Equilibrium(Layer):
    """Layers of graded Hopfield units, joined by weights that act in both directions.

    With the input clamped as s₀, the units start from 0 and descend the energy of
    `hopfield.graded`, layer by layer, until sₗ = tanh(gain · (sₗ₋₁Wₗ + sₗ₊₁Wₗ₊₁ᵀ + bₗ)). The output
    is the last layer, from −1 to 1. An example that has not come to rest gives NaN, or an error
    in a plain call of `apply`.

    Backward is recurrent backprop (Almeida 1987; Pineda 1987), which needs only the rest state.
    With W all the weights among the units and D their slopes, it solves λ = D(δ + Wλ). Then
    ∂Wₗ = sₗ₋₁ᵀλₗ + λₗ₋₁ᵀsₗ, ∂bₗ = Σλₗ and ∂x = λ₁W₁ᵀ. See also `methods.EquilibriumPropagation`.

    Args:
        widths: Of the layers after the input.
        gain: The slope of a unit's response at 0.
        max_sweeps: When to give up on an example. Rest is checked after every 8 sweeps.
        tolerance: How close to its response a unit is at rest: by default 1e-4, or in float64
            1e-12.

    >>> model, x = Equilibrium([6, 2]), np.eye(3)
    >>> rest = model.relax(model.init(jax.random.key(0), x), x)
    >>> [layer.shape for layer in rest.states], rest.converged.tolist()
    ([(3, 6), (3, 2)], [True, True, True])
    """

    widths: Sequence[int]
    gain: float = 1.0
    max_sweeps: int = 2000
    tolerance: float | None = None

    row_by_row = True
    why_nan = (
        "Equilibrium gives NaN for an example that has not come to rest; model.relax(params, x) "
        "shows which. Raise its max_sweeps or tolerance, or keep its weights small with l2"
    )

    def __post_init__(self) -> None:
        if np.ndim(self.widths) != 1 or not len(self.widths):
            raise ValueError(
                f"widths must list the layers after the input, like [64, 10], not {self.widths}"
            )
        for width in self.widths:
            require_count("each width", width)
        require_positive("gain", self.gain)
        require_count("max_sweeps", self.max_sweeps)
        if self.tolerance is not None:
            require_positive("tolerance", self.tolerance)
        vars(self).update(widths=tuple(map(int, self.widths)), gain=float(self.gain))

    def init(self, key: Array, x: ArrayLike) -> Params:
        """Kernels between layers start with a norm near ½, so that there is one rest state."""
        if np.ndim(x) < 2:
            raise ValueError(f"x must be a batch of shape (examples, features), not {np.shape(x)}")
        shapes = list(itertools.pairwise([np.shape(x)[-1], *self.widths]))
        require_memory(8 * sum(map(math.prod, shapes)), f"{self}", "use narrower layers")
        params, key = {}, as_key(key, "init")
        for index, (name, (below, width)) in enumerate(zip(self._names, shapes, strict=True)):
            own = affine_params(jax.random.fold_in(key, index), (below, width), "lecun")
            scale = 0.5 / (1 + math.sqrt(width / below)) if index else 1
            params[name] = own | {"kernel": own["kernel"] * (scale / self.gain)}
        return params

    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, tuple]:
        rest = self.settle(params, x)
        return rest.or_nan(rest.states[-1]), (x, rest)

    def backward(self, params: Params, saved: tuple, delta: Array) -> tuple[Params, Array]:
        x, rest = saved
        errors = tuple(map(rest.or_nan, self._errors(params, rest.states, delta)))
        return self.hebbian_change(params, x, rest.states, errors)

    def apply(self, params: Params, x: Any, context: Context | None = None) -> Array:
        output = super().apply(params, x, context)
        if is_concrete(output) and (failed := np.isnan(output).any(-1)).any():
            for name, values in by_path({"x": as_arrays("x", x), "params": params}).items():
                require_finite(name, values)
            raise ArithmeticError(
                f"{failed.sum():,} of {failed.size:,} examples have not come to rest in "
                f"{self.max_sweeps:,} sweeps; raise max_sweeps or tolerance, or see where they "
                "ended with model.relax(params, x)"
            )
        return output

    def relax(self, params: Params, x: ArrayLike) -> Relaxation:
        """Every layer's states, their energy, and whether they have come to rest.

        Args:
            params: From `init` or from training.
            x: A batch of inputs.

        Returns:
            The last states of each example, at rest or not.
        """
        return _relax(self, params, as_arrays("x", x))

    def as_net(self, params: Params, x: ArrayLike) -> Graded:
        """The same units as a `hopfield.graded` net, with one input held as a part of their biases.

        Args:
            params: From `init` or from training.
            x: One example, of shape (features,).

        Returns:
            A net whose states are those of all layers in a row.
        """
        example = as_arrays("x", x)
        if example.ndim != 1:
            raise ValueError(f"as_net takes one example of shape (features,), not {example.shape}")
        require_params(self, params, example[None])
        first, *later = self._by_layer(params)
        ends = np.cumsum([0, *self.widths])
        require_memory(24 * ends[-1] ** 2, "the N×N weights", "model.relax works without them")
        w = jnp.zeros((ends[-1], ends[-1]), jnp.float32)
        for own, low, middle, high in zip(later, ends, ends[1:], ends[2:], strict=False):
            w = w.at[low:middle, middle:high].set(jnp.asarray(own["kernel"], jnp.float32))
        bias = jnp.concatenate([affine(first, example), *(own["bias"] for own in later)])
        return graded(w + w.T, bias, self.gain)

    def settle(
        self, params: Params, x: Array, start: Layers | None = None, nudge: Nudge | None = None
    ) -> Relaxation:
        """`relax` without its checks, from any states, and with a nudge on the output layer."""
        first, *later = self._by_layer(params)
        require_width(self, x, len(first["kernel"]))
        drive, kernels = affine(first, x), [own["kernel"] for own in later]
        drive = drive.astype(jnp.promote_types(drive.dtype, jnp.float32))
        batch, last = drive.shape[:-1], len(later)
        biases = [drive, *(jnp.expand_dims(own["bias"], range(len(batch))) for own in later)]
        tolerance, length = self.tolerance_for(drive), min(_SWEEPS_PER_CHECK, self.max_sweeps)

        def field(states: Sequence[Array], layer: int) -> Array:
            own = biases[layer] + _from_neighbours(kernels, states, layer)
            return own + nudge(states[last]) if nudge and layer == last else own

        def sweep(old: Layers, _: None) -> tuple[Layers, None]:
            # A nudge that depends on the output acts like weights within that layer.
            within = nudge and (lambda move: nudge(old[last] + move) - nudge(old[last]))
            states = list(old)
            for layer in range(last + 1):
                own = within if layer == last else None
                states[layer] = descend(old[layer], field(states, layer), self.gain, within=own)
            return tuple(states), None

        def goes_on(now: tuple[Layers, Array, Array]) -> Array:
            _, sweeps, distance = now
            return (distance > tolerance) & (sweeps + length <= self.max_sweeps)

        def some_sweeps(now: tuple[Layers, Array, Array]) -> tuple[Layers, Array, Array]:
            # An example at rest stays as it is, so that it does not depend on its batch.
            moves, new = goes_on(now), lax.scan(sweep, now[0], length=length)[0]
            states = jax.tree.map(lambda a, b: jnp.where(moves[..., None], a, b), new, now[0])
            gaps = [
                fixed_point_residual(s, field(states, layer), self.gain)
                for layer, s in enumerate(states)
            ]
            distance = lax.stop_gradient(jnp.concatenate(gaps, -1)).max(-1)
            return states, now[1] + length * moves.astype(jnp.int32), distance

        start = start or tuple(jnp.zeros((*batch, width), drive.dtype) for width in self.widths)
        begun = start, jnp.zeros(batch, jnp.int32), jnp.full(batch, jnp.inf, drive.dtype)
        turns = self.max_sweeps // length
        states, sweeps, distance = bounded_while(goes_on, some_sweeps, begun, turns)
        upward = [jnp.zeros_like(drive), *map(matmul, states[:-1], kernels)]
        terms = [
            energy_terms(s, b + h, self.gain)
            for s, b, h in zip(states, biases, upward, strict=True)
        ]
        return Relaxation(states, jnp.concatenate(terms, -1).sum(-1), sweeps, distance <= tolerance)

    def hebbian_change(
        self, params: Params, x: Array, states: Layers, changes: Layers
    ) -> tuple[Params, Array]:
        """How −∂E/∂params and −∂E/∂x change when the states do, summed over the batch.

        For a weight, −∂E/∂w is the product of its two units, so each needs only those two.
        """
        first, *later = self._by_layer(params)
        gradients = [affine_gradients(first, x, changes[0])]
        for below, own in enumerate(later):
            kernel = as_rows(states[below]).T @ as_rows(changes[below + 1])
            kernel += as_rows(changes[below]).T @ as_rows(states[below + 1])
            gradients.append({"kernel": kernel} | bias_gradient(own, changes[below + 1]))
        return dict(zip(self._names, gradients, strict=True)), changes[0] @ first["kernel"].T

    def tolerance_for(self, states: Array) -> float:
        return self.tolerance or (1e-12 if states.dtype == jnp.float64 else 1e-4)

    def _errors(self, params: Params, states: Layers, delta: Array) -> Layers:
        """λ, by conjugate gradients, since plain iteration stalls near a bifurcation.

        With R = √D and λ = Ry, the system is symmetric: y − RWRy = Rδ.
        """
        kernels = [own["kernel"] for own in self._by_layer(params)[1:]]
        tolerance = self.tolerance_for(states[0])

        def of_example(roots: Layers, delta: Array) -> Layers:
            def product(y: Layers) -> Layers:
                errors = jax.tree.map(jnp.multiply, roots, y)
                back = tuple(_from_neighbours(kernels, errors, layer) for layer in range(len(y)))
                return jax.tree.map(lambda y, root, back: y - root * back, y, roots, back)

            wanted = (*map(jnp.zeros_like, roots[:-1]), roots[-1] * delta)
            size = _largest(wanted) + jnp.finfo(delta.dtype).tiny  # its square must not underflow
            wanted = tuple(each / size for each in wanted)
            y, _ = cg(product, wanted, tol=tolerance / 10, maxiter=self.max_sweeps)
            gap = _largest(jax.tree.map(jnp.subtract, product(y), wanted))
            size = jnp.where(gap <= 10 * tolerance * (1 + _largest(y)), size, jnp.nan)
            return jax.tree.map(lambda root, y: root * y * size, roots, y)

        roots = tuple(jnp.sqrt(as_rows(slope(layer, self.gain))) for layer in states)
        errors = jax.vmap(of_example)(roots, as_rows(delta).astype(roots[-1].dtype))
        return jax.tree.map(lambda error, layer: error.reshape(layer.shape), errors, states)

    @property
    def _names(self) -> list[str]:
        return [f"{index:02}_layer" for index in range(len(self.widths))]

    def _by_layer(self, params: Params) -> list[Params]:
        return [params[name] for name in self._names]


@jax.jit
def _relax(model: Equilibrium, params: Params, x: Array) -> Relaxation:
    require_params(model, params, x)
    return model.settle(params, x)


def _from_neighbours(kernels: Sequence[Array], values: Sequence[Array], layer: int) -> Array:
    """Σ w · value, over the units of the layers below and above."""
    total = jnp.zeros_like(values[layer])
    if layer > 0:
        total += matmul(values[layer - 1], kernels[layer - 1])
    if layer < len(kernels):
        total += matmul(values[layer + 1], kernels[layer].T)
    return total


def _largest(layers: Layers) -> Array:
    return abs(jnp.concatenate(layers)).max()
