"""The base class of methods: rules that estimate the gradient from a batch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import jax
from jax import Array
from jaxtyping import PyTree

from jnn.core.pytrees import Spec
from jnn.gradients.mixed_precision import MixedPrecision
from jnn.layers.base import Layer, Params

if TYPE_CHECKING:
    from jnn.gradients.objective import Batch, Objective

type MethodState = PyTree
"""A pytree of arrays, or None."""


class Gradient(NamedTuple):
    """What `Method.gradient` returns for one batch.

    >>> Gradient(outputs=jax.numpy.zeros((4, 2)), d_params={}, metrics={"sweeps": 8.0}).metrics
    {'sweeps': 8.0}
    """

    outputs: PyTree
    """The model's outputs, from which the loss and the metrics are computed."""
    d_params: Params
    """The estimate of the mean loss's gradient, as a pytree like the parameters."""
    state: MethodState = None
    """The state for the next step. None keeps the old one."""
    metrics: Mapping[str, Array] | None = None
    """Scalars to log for this step. Their means over each epoch go into the history."""


class Method(Spec):
    """The base class of gradient estimators, for `method=`.

    Subclass it, declare hyperparameters as annotated fields, and write `gradient`. jnn adds the
    `l2` penalty, zeroes the gradients of fixed parameters, and carries the method's state through
    training, sweeps and checkpoints.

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
    """Whether rows of zero weight have no effect, so that a short batch can be padded.

    That saves compiling a second training step. Subclasses do not inherit this flag.
    """

    def check(self, model: Layer, params: Params) -> None:
        """Calls `refuse` if the method does not support the model. By default all are accepted.

        Args:
            model: The model to be trained.
            params: Its parameters, which may be traced.
        """

    def init(self, key: Array, model: Layer, params: Params, x: PyTree) -> MethodState:
        """Creates the method's state, such as feedback matrices, before the first step.

        Args:
            key: A PRNG key.
            model: The model to be trained.
            params: Its initial parameters.
            x: An example batch of inputs.

        Returns:
            A pytree of arrays, or by default None.
        """
        return None

    def gradient(
        self, objective: "Objective", params: Params, batch: "Batch", state: MethodState, key: Array
    ) -> Gradient:
        """Estimates the gradient on one batch. It runs under `jit` and, in a sweep, under `vmap`.

        Args:
            objective: Has `model`, `loss`, `value(params, batch)`, which returns the mean loss and
                the outputs, and `error(outputs, batch)`, which returns ∂loss/∂outputs.
            params: The model's parameters, before this step's update.
            batch: Has `x`, `y`, `context` and `weights`. The weights are None or sum to 1.
            state: The method's state, from `init` or from the previous step.
            key: A PRNG key, which is new at every step.

        Returns:
            The model's outputs and the estimate, with any new state and metrics.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define gradient(objective, params, batch, state, key)"
        )

    def refuse(self, layer: Layer, reason: str, path: str = "") -> NoReturn:
        """Raises a ValueError that names a layer which the method does not support.

        Args:
            layer: The unsupported layer.
            reason: Why it is unsupported, and what to do instead.
            path: The layer's path in the model, if it is known.
        """
        name = f"compute_dtype={layer.dtype}" if isinstance(layer, MixedPrecision) else repr(layer)
        where = f" at {path}" if path else ""
        raise ValueError(f"{type(self).__name__} cannot serve {name}{where}: {reason}")


def initial_method_state(
    method: Method, key: Array | None, model: Layer, params: Params, x: Any
) -> MethodState:
    """Checks the model, and returns the method state that `fit` starts from with this key."""
    method.check(model, params)
    # A model's `init` folds small integers into the same key, so use a large one.
    own: Any = None if key is None else jax.random.fold_in(key, 2**30)
    return method.init(own, model, params, x)
