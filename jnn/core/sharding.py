"""Data parallelism over the devices of a mesh, or else over host threads."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jnn.core.checks import is_concrete
from jnn.core.devices import on_host, side_by_side, tuning_for
from jnn.core.loops import padded_indices

_AXIS = "rows"
_COST_PER_THREAD = 2**22


def flat_mesh(mesh: Any) -> Mesh | None:
    """Returns a mesh of the same devices with a single axis, which is sharded automatically."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(
            f"mesh must be like jax.make_mesh((jax.device_count(),), ('data',)), not {mesh!r}"
        )
    return Mesh(mesh.devices.ravel(), (_AXIS,), axis_types=(AxisType.Auto,))


def put_on_mesh(tree: Any, mesh: Mesh | None, split: bool = False) -> Any:
    """Replicates `tree` on every device or, if `split`, shards its first axis over them."""
    if mesh is None:
        return jax.device_put(tree) if is_concrete(tree) else tree
    sharding = NamedSharding(mesh, PartitionSpec(_AXIS) if split else PartitionSpec())
    if not is_concrete(tree):
        return jax.lax.with_sharding_constraint(tree, sharding)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)

    def from_this_process(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        host = np.asarray(leaf)
        return jax.make_array_from_callback(host.shape, sharding, host.__getitem__)

    return _map_arrays(from_this_process, tree)


def _map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """`jax.tree.map`, except that `function` gets each PRNG key as its uint32 data."""

    def one(leaf: Any) -> Any:
        if not (isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)):
            return function(leaf)
        numbers = function(jax.random.key_data(leaf))
        return jax.random.wrap_key_data(numbers, impl=jax.random.key_impl(leaf))

    return jax.tree.map(one, tree)


def gather(tree: Any) -> Any:
    """Returns `tree` as unsharded arrays in every process. All processes must call it together."""

    def is_sharded(leaf: Any) -> bool:
        return (
            isinstance(leaf, jax.Array)
            and is_concrete(leaf)
            and isinstance(leaf.sharding, NamedSharding)
        )

    def whole(leaf: Any) -> Any:
        if not is_sharded(leaf):
            return leaf
        if not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            leaf = jax.device_put(leaf, NamedSharding(leaf.sharding.mesh, PartitionSpec()))
        return jax.device_put(np.asarray(leaf))

    return _map_arrays(whole, tree) if any(map(is_sharded, jax.tree.leaves(tree))) else tree


def broadcast_from_first_process(value: Any, mesh: Mesh | None) -> Any:
    return _all_gather(value, mesh)[0]


def all_processes_agree(value: Any, mesh: Mesh | None) -> bool:
    return len(set(_all_gather(value, mesh))) == 1


def _all_gather(value: Any, mesh: Mesh | None) -> list[Any]:
    if mesh is None or not mesh.is_multi_process:
        return [value]
    sharding = NamedSharding(mesh, PartitionSpec(_AXIS))
    each = jax.make_array_from_callback((mesh.size,), sharding, lambda _: np.array([value]))
    return gather(each).tolist()


def without_ambient_mesh[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Makes a call with `mesh=` ignore the caller's `jax.set_mesh` and input shardings."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("mesh") is None or not is_concrete(args, kwargs):
            return function(*args, **kwargs)
        with jax.set_mesh(None):
            return function(*map(gather, args), **{k: gather(v) for k, v in kwargs.items()})

    return wrapped


def map_rows(
    function: Any,
    shared: Any,
    rows: Any,
    options: tuple[Any, ...],
    mesh: Mesh | None,
    row_cost: int,
) -> Any:
    """Computes `function(shared, rows, *options)` in parallel over the leading axis of `rows`.

    Each device or host thread gets an equal shard, so that one compilation serves all of them. The
    last shard is padded with copies of the last row.

    Args:
        function: A jitted function that processes each row independently.
        shared: A pytree that every shard gets in full.
        rows: A pytree of arrays with a common leading axis.
        options: The static arguments.
        mesh: The devices to use. With None, a CPU uses host threads.
        row_cost: The multiplications per row, which decide how many threads are worthwhile.

    Returns:
        The results for all rows. Outside transformations, a CPU gives NumPy arrays.
    """
    count, concrete = len(jax.tree.leaves(rows)[0]), is_concrete(shared, rows)
    if mesh is not None and count:
        if not concrete:
            with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                return _over_devices(function, shared, rows, options, mesh)
        with jax.set_mesh(mesh):
            result = _over_devices(function, *put_on_mesh((shared, rows), mesh), options, mesh)
        return jax.tree.map(on_host, gather(result))
    tuning = tuning_for(shared, rows)
    if not (concrete and count and tuning.runs_on_host):
        return function(shared, rows, *options)
    threads = max(1, min(tuning.threads, count // 16, count * row_cost // _COST_PER_THREAD))
    # Each shard size compiles once and is never freed, so round up to 8 sizes per doubling.
    shard = -(-count // threads)
    shard += -shard % 2 ** max(0, shard.bit_length() - 4)
    indices = padded_indices(count, threads * shard).reshape(threads, shard)
    calls = [(shared, jax.tree.map(lambda a, i=own: np.asarray(a)[i], rows)) for own in indices]
    if threads == 1:
        return jax.tree.map(lambda array: on_host(array)[:count], function(*calls[0], *options))
    parts = side_by_side(lambda index: function(*calls[index], *options), threads)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:count], *parts)


def unsharded(array: Any) -> Any:
    """Gathers an array that the user sharded. Only jnn's `mesh=` decides how work is spread."""
    if not isinstance(array, jax.core.Tracer):
        return gather(array) if isinstance(array, jax.Array) else array
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    return jax.sharding.reshard(array, NamedSharding(sharding.mesh, PartitionSpec()))


@partial(jax.jit, static_argnames=("function", "options", "mesh"))
def _over_devices(function: Any, shared: Any, rows: Any, options: Any, mesh: Mesh) -> Any:
    def on_device(shared: Any, rows: Any) -> Any:
        return jax.lax.all_gather(function(shared, rows, *options), _AXIS, tiled=True)

    count = len(jax.tree.leaves(rows)[0])
    rows = jax.tree.map(lambda array: array[padded_indices(count, mesh.size)], rows)
    whole, split = PartitionSpec(), PartitionSpec(_AXIS)
    spread = jax.shard_map(
        on_device, mesh=mesh, in_specs=(whole, split), out_specs=whole, check_vma=False
    )
    return jax.tree.map(lambda array: array[:count], spread(shared, rows))
