"""A layer that is a continuous Hopfield net: its output is the fixed point of its units."""

import itertools
import math
from collections.abc import Callable, Sequence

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
"""Maps the output layer's states to an external field on that layer."""

_SWEEPS_PER_CHECK = 8


class Relaxation(Record):
    """The result of `Equilibrium.relax`: the final state of each example.

    >>> model, x = Equilibrium([6, 2]), np.eye(3)
    >>> rest = model.relax(model.init(jax.random.key(0), x), x)
    >>> rest.states[-1].shape, rest.energy.shape, bool(rest.converged.all())
    ((3, 2), (3,), True)
    """

    states: Layers
    """An array (*batch, width) for each layer after the input. The last is the output."""
    energy: Float[Array, " *batch"]
    """The energy of those states."""
    sweeps: Int[Array, " *batch"]
    """The number of sweeps that each example took."""
    converged: Bool[Array, " *batch"]
    """Whether every unit is within the tolerance of tanh(gain · its local field)."""

    def or_nan(self, values: Array) -> Array:
        """Returns `values`, of shape (*batch, width), with NaN for the unconverged examples."""
        return values * jnp.where(self.converged, 1, jnp.nan).astype(values.dtype)[..., None]


class Equilibrium(Layer):
    """Layers of continuous Hopfield units (Hopfield 1984), joined by symmetric weights.

    With the input clamped as s₀, the units start from 0 and descend the energy of
    `hopfield.graded`, layer by layer, until sₗ = tanh(gain · (sₗ₋₁Wₗ + sₗ₊₁Wₗ₊₁ᵀ + bₗ)). The output
    is the last layer, from −1 to 1. An example that does not converge gives NaN, or an error
    from `apply` outside `jit`.

    Backward is recurrent backprop (Almeida 1987; Pineda 1987), which needs only the fixed point.
    With W all the weights among the units and D their slopes, it solves λ = D(δ + Wλ). Then
    ∂Wₗ = sₗ₋₁ᵀλₗ + λₗ₋₁ᵀsₗ, ∂bₗ = Σλₗ and ∂x = λ₁W₁ᵀ. See also `methods.EquilibriumPropagation`.

    Args:
        widths: The number of units in each layer after the input.
        gain: The slope of the activation function at 0.
        max_sweeps: The maximum number of sweeps. Convergence is checked after every 8.
        tolerance: The largest |s − tanh(gain · local field)| that counts as converged. The default
            is 1e-4, or 1e-12 in float64.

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
        """Scales the kernels between layers to a spectral norm near ½, for a unique fixed point."""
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

    def apply(self, params: Params, x: ArrayLike, context: Context | None = None) -> Array:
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
        """Relaxes the units to a fixed point, and returns the states of all layers.

        Args:
            params: The layer's parameters, from `init` or from training.
            x: The inputs, of shape (*batch, features).

        Returns:
            The final states, their energy, the sweeps taken and whether each example converged.
        """
        return _relax(self, params, as_arrays("x", x))

    def as_net(self, params: Params, x: ArrayLike) -> Graded:
        """Converts the layer to a `hopfield.graded` net, with one input folded into the biases.

        Args:
            params: The layer's parameters, from `init` or from training.
            x: One example, of shape (features,).

        Returns:
            A net whose state is the concatenation of all layers' states.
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
        """Like `relax`, without validation, and with initial states and a nudge.

        Args:
            params: The layer's parameters.
            x: The inputs, of shape (*batch, features).
            start: The initial states, (*batch, width) for each layer. The default is zeros.
            nudge: A function from the output layer's states to an external field on that layer.

        Returns:
            The final states, as from `relax`.
        """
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

        def is_active(now: tuple[Layers, Array, Array]) -> Array:
            _, sweeps, distance = now
            return (distance > tolerance) & (sweeps + length <= self.max_sweeps)

        def some_sweeps(now: tuple[Layers, Array, Array]) -> tuple[Layers, Array, Array]:
            # A converged example is frozen, so that it does not depend on the rest of its batch.
            moves, new = is_active(now), lax.scan(sweep, now[0], length=length)[0]
            states = jax.tree.map(lambda a, b: jnp.where(moves[..., None], a, b), new, now[0])
            gaps = [
                fixed_point_residual(s, field(states, layer), self.gain)
                for layer, s in enumerate(states)
            ]
            distance = lax.stop_gradient(jnp.concatenate(gaps, -1)).max(-1)
            return states, now[1] + length * moves.astype(jnp.int32), distance

        start = start or tuple(jnp.zeros((*batch, width), drive.dtype) for width in self.widths)
        initial = start, jnp.zeros(batch, jnp.int32), jnp.full(batch, jnp.inf, drive.dtype)
        checks = self.max_sweeps // length
        states, sweeps, distance = bounded_while(is_active, some_sweeps, initial, checks)
        upward = [jnp.zeros_like(drive), *map(matmul, states[:-1], kernels)]
        terms = [
            energy_terms(s, b + h, self.gain)
            for s, b, h in zip(states, biases, upward, strict=True)
        ]
        return Relaxation(states, jnp.concatenate(terms, -1).sum(-1), sweeps, distance <= tolerance)

    def hebbian_change(
        self, params: Params, x: Array, states: Layers, changes: Layers
    ) -> tuple[Params, Array]:
        """Computes the directional derivative of −∂E/∂params and −∂E/∂x along a change of state.

        For a weight, −∂E/∂w is the product of its two units, so the result is local to those.

        Args:
            params: The layer's parameters.
            x: The inputs, of shape (*batch, features).
            states: The states at which to differentiate, (*batch, width) for each layer.
            changes: The direction, of the same shapes.

        Returns:
            A pytree like `params`, summed over the batch, and an array like `x`.
        """
        first, *later = self._by_layer(params)
        gradients = [affine_gradients(first, x, changes[0])]
        for below, own in enumerate(later):
            kernel = as_rows(states[below]).T @ as_rows(changes[below + 1])
            kernel += as_rows(changes[below]).T @ as_rows(states[below + 1])
            gradients.append({"kernel": kernel} | bias_gradient(own, changes[below + 1]))
        return dict(zip(self._names, gradients, strict=True)), changes[0] @ first["kernel"].T

    def tolerance_for(self, states: Array) -> float:
        """Returns the convergence tolerance, whose default depends on the dtype of `states`."""
        return self.tolerance or (1e-12 if states.dtype == jnp.float64 else 1e-4)

    def _errors(self, params: Params, states: Layers, delta: Array) -> Layers:
        """Solves for λ by conjugate gradients, since plain iteration stalls near a bifurcation.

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
    """Returns Σ w · value for each unit of `layer`, over the layers below and above."""
    total = jnp.zeros_like(values[layer])
    if layer > 0:
        total += matmul(values[layer - 1], kernels[layer - 1])
    if layer < len(kernels):
        total += matmul(values[layer + 1], kernels[layer].T)
    return total


def _largest(layers: Layers) -> Array:
    return abs(jnp.concatenate(layers)).max()
