"""Running statistics: the leaves of the parameters that follow the data, and not a gradient."""

from dataclasses import replace

import jax
from jaxtyping import PyTree

from jnn.layers.base import Layer, Params, as_arrays, require_layer
from jnn.layers.context import Context, prepared, without_padded_nan
from jnn.layers.parameters import require_params
from jnn.layers.recording import is_statistic, recorded


def statistics_mask(params: Params) -> PyTree:
    """A tree like `params`, with True for each running statistic."""
    return jax.tree.map_with_path(lambda path, _: is_statistic(path), params)


def has_statistics(params: Params) -> bool:
    return any(jax.tree.leaves(statistics_mask(params)))


def with_statistics(params: Params, source: Params) -> Params:
    """`params`, with the running statistics of `source`."""
    return jax.tree.map_with_path(
        lambda path, own, other: other if is_statistic(path) else own, params, source
    )


def after_pass(model: Layer, params: Params, x: PyTree, context: Context) -> Params:
    """`params`, with the statistics that a forward pass in this context leaves behind.

    Call it in the same `jit` as the gradient, on the same arguments: XLA then merges the two
    forward passes, whatever the method. Only a loop, such as a recurrent layer's, runs twice.
    """
    if not (context.uses_batch_statistics and has_statistics(params)):
        return params
    x = without_padded_nan(x, context.mask)
    return recorded(lambda located: model.forward(located, x, context), params)


def update_statistics(
    model: Layer, params: Params, x: PyTree, context: Context | None = None
) -> Params:
    """Moves the running statistics towards those of a batch, as each step of `fit` does.

    It is for a training loop of your own, and for adapting a trained model to new data.

    Args:
        model: Any layer.
        params: Its parameters, from `init` or from a run.
        x: A batch of inputs.
        context: That of the step's gradient. Within one `jit`, the two then share a forward pass.

    Returns:
        `params` with new statistics. Those of `Frozen` layers stay as they are.

    >>> from jnn.layers.normalization import BatchNorm
    >>> x = jax.numpy.array([[1.0], [5.0]])
    >>> params = update_statistics(BatchNorm(), BatchNorm().init(jax.random.key(0), x), x)
    >>> {name: value.tolist() for name, value in params["batch_stats"].items()}
    {'mean': [3.0], 'var': [4.0]}
    """
    require_layer("model", model)
    x, context = as_arrays("x", x), prepared(context)
    if context.batch_statistics is False:
        raise ValueError("batch_statistics=False leaves nothing to update; leave it out")
    model.check_input(x)
    return _checked_pass(model, params, x, replace(context, batch_statistics=True))


@jax.jit
def _checked_pass(model: Layer, params: Params, x: PyTree, context: Context) -> Params:
    require_params(model, params, x)
    return after_pass(model, params, x, context)
