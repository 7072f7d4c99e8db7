"""What every method is: a rule that turns a batch into an estimate of the gradient."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import jax
from jax import Array

from jnn.core.pytrees import Spec
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.layers.base import Layer, Params

if TYPE_CHECKING:
    from jnn.gradients.objective import Batch, Objective

MethodState = Any
"""A tree of arrays, or None."""


class Gradient(NamedTuple):
    """What a method finds on one batch. `Method` has an example."""

    outputs: Any
    """The model's, from which the loss and the metrics are computed."""
    d_params: Params
    """The estimate of the mean loss's gradient, as a tree like the parameters."""
    state: MethodState = None
    """The state for the next step. None keeps the old one."""
    metrics: Mapping[str, Array] | None = None
    """Numbers about this step. Their means over each epoch enter the history."""


class Method(Spec):
    """A way to a gradient. Subclass it, declare settings as annotated fields, write `gradient`.

    The caller adds the `l2` penalty and zeroes the gradients of fixed parameters. It also keeps
    the method's state, which is seeded, swept and checkpointed with the run.

    >>> import jnn, numpy as np
    >>> class SignOfGradient(Method):
    ...     def gradient(self, objective, params, batch, state, key):
    ...         d_params, outputs = jax.grad(objective.value, has_aux=True)(params, batch)
    ...         return Gradient(outputs, jax.tree.map(jax.numpy.sign, d_params))
    >>> problem = {"kernel": np.zeros((1, 1))}, np.array([[2.0]]), np.array([3.0])
    >>> model, loss = jnn.Dense(1, use_bias=False), jnn.losses.squared_error
    >>> jnn.value_and_grad(model, loss, *problem, SignOfGradient())[1]["kernel"].tolist()
    [[-1.0]]
    """

    row_by_row: ClassVar[bool] = False
    """Whether rows of zero weight change nothing, so that a short batch may be padded with them.

    That saves compiling a second step. A subclass does not inherit the promise.
    """

    def check(self, model: Layer, params: Params) -> None:
        """Calls `refuse` for a layer that the method cannot serve. `params` may be traced."""

    def init(self, key: Array, model: Layer, params: Params, x: Any) -> MethodState:
        """The state before the first step, for batches like `x`."""
        return None

    def gradient(
        self, objective: "Objective", params: Params, batch: "Batch", state: MethodState, key: Array
    ) -> Gradient:
        """The estimate for one batch. It runs under `jit` and, in a sweep, under `vmap`.

        Args:
            objective: Has `model` and `loss`; `value(params, batch)`, the mean loss and the
                outputs; and `error(outputs, batch)`, the mean loss's gradient for the outputs.
            params: The model's, before this step's update.
            batch: Has `x`, `y`, `context` and `weights`, which are None or sum to 1.
            state: From `init`, or from the step before.
            key: New at every step.

        Returns:
            The model's outputs and the estimate, with any new state and metrics.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define gradient(objective, params, batch, state, key)"
        )

    def refuse(self, layer: Layer, reason: str, path: str = "") -> NoReturn:
        """Raises the error that names a layer which the method cannot serve."""
        name = f"compute_dtype={layer.dtype}" if isinstance(layer, MixedPrecision) else repr(layer)
        where = f" at {path}" if path else ""
        raise ValueError(f"{type(self).__name__} cannot serve {name}{where}: {reason}")


def initial_method_state(
    method: Method, key: Array | None, model: Layer, params: Params, x: Any
) -> MethodState:
    """The state that a run with this key starts from."""
    method.check(model, params)
    # Far from the small numbers that a model's `init` folds into the same key.
    own: Any = None if key is None else jax.random.fold_in(key, 2**30)
    return method.init(own, model, params, x)
