"""Disorder averages: parallel tempering of many random nets, a few in memory at a time."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Hashable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jnn.core.arrays import AnyArray
from jnn.core.checks import is_concrete, require_count
from jnn.core.devices import tuning_for
from jnn.core.memory import bytes_of, free_bytes, require_memory
from jnn.core.progress import progress_bar
from jnn.core.sharding import flat_mesh, map_rows, without_ambient_mesh
from jnn.hopfield.analysis.observables import (
    Observables,
    average_over_disorder,
    require_comparable,
    run_observables,
    unstack,
)
from jnn.hopfield.bits import ceil_div
from jnn.hopfield.dynamics.ladder import ladder
from jnn.hopfield.dynamics.recording import recording_times
from jnn.hopfield.dynamics.sample import require_sweeps
from jnn.hopfield.dynamics.temper import Tempered, checked_ladder, temper
from jnn.hopfield.engines.choice import choose_engine
from jnn.hopfield.engines.simd import native
from jnn.hopfield.nets.base import AnyNet, Net, require_binary, require_energy
from jnn.hopfield.noise import key_from, seed_of
from jnn.hopfield.types import Seed

Job = tuple[Net, Seed]
"""A disorder sample, and the seed of its thermal noise."""
_MIN_BATCH_BYTES = 2**28
"""A batch of samples may use at least this much memory on any device."""
_RESULT_OVERHEAD_BYTES = 8000
"""The memory that the Python objects of one sample's result take."""


class _Settings(NamedTuple):
    sweeps: int
    replicas: int
    burn_in: int
    thin: int
    engine: str


@without_ambient_mesh
def disorder_average(
    make: Callable[[jax.Array], Net],
    temperatures: ArrayLike | None = None,
    *,
    key: jax.Array,
    samples: int = 100,
    sweeps: int = 4000,
    replicas: int = 2,
    burn_in: int | None = None,
    thin: int = 1,
    engine: str = "auto",
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> Observables:
    """Averages thermal observables over quenched disorder, by running `temper` on random nets.

    This is the average [⟨·⟩] of Edwards and Anderson (1975). On a CPU each core takes samples in
    turn. On an accelerator or a mesh, nets with equal array shapes run together under `vmap`.

    Args:
        make: A function from a random key to a net, which is one disorder sample.
        temperatures: As for `temper`. By default the `ladder` of the first net.
        key: The random key for the nets and the noise. Raising `samples` keeps the earlier samples.
        samples: The number of disorder samples, at least 2.
        sweeps: The number of sweeps for each sample, including the burn-in.
        replicas: The number of independent replicas of each sample.
        burn_in: The number of sweeps to discard; by default half of them.
        thin: The number of sweeps between measurements.
        engine: As for `recall`.
        mesh: Devices to spread the samples over. It does not change the result.
        progress: Whether to show a progress bar; by default, on a terminal or in a notebook.

    Returns:
        An `Observables`, with errors over the samples, and each sample's own values.

    >>> from jnn.hopfield import lattice
    >>> found = disorder_average(lambda key: lattice((4, 4), "bimodal", key=key), [1, 2, 4],
    ...                          key=jax.random.key(0), samples=10, sweeps=1000)
    >>> found.glass_binder.error.shape, found.by_sample["energy"].shape
    ((3,), (10, 3))
    """
    if not callable(make):
        raise TypeError(
            "make must be a function from a key to a net, such as "
            "lambda key: hopfield.lattice((6, 6, 6), 'bimodal', key=key)"
        )
    require_count("samples", samples, least=2)
    require_count("replicas", replicas)
    require_sweeps(sweeps, least=1)
    burn_in = sweeps // 2 if burn_in is None else burn_in
    times, mesh = recording_times(sweeps, burn_in, thin), flat_mesh(mesh)
    if not is_concrete(key, temperatures):
        raise ValueError("disorder_average cannot be traced; under jit or vmap, use temper")

    drawn = (_draw_sample(make, key, number) for number in range(samples))
    first = next(drawn)
    net, jobs = first[0], itertools.chain([first], drawn)
    temperatures = ladder(net, engine=engine) if temperatures is None else temperatures
    temperatures = np.asarray(checked_ladder(temperatures))
    kept = samples * (_RESULT_OVERHEAD_BYTES + 512 * len(temperatures))
    require_memory(kept, f"the results of {samples:,} samples", "ask for fewer", on_host=True)
    settings = _Settings(sweeps, replicas, burn_in, thin, engine)
    needed = bytes_of(net) + 64 * replicas * len(temperatures) * (len(times) + net.size)

    if mesh is None and choose_engine(net, engine).name == "simd":
        one = partial(_sample_observables, temperatures, settings._replace(engine="simd"))
        results = native.thread_map(one, jobs, max(1, free_bytes(on_host=True) // needed))
    else:
        room = max(_MIN_BATCH_BYTES, tuning_for(net).sweep_bytes)
        batches = ceil_div(samples, max(1, room // needed) * (mesh.size if mesh else 1))
        results = _run_batched(jobs, temperatures, settings, ceil_div(samples, batches), mesh)

    found, failures = [], 0
    with progress_bar("sample", samples, progress) as show, contextlib.closing(results):
        for sample in results:
            found.append(sample)
            require_comparable(found[0], sample)
            failures += not sample.equilibrated[0]
            show(len(found), f"{failures:,} not equilibrated" if failures else "")
    return average_over_disorder(found)


def _draw_sample(make: Callable[[jax.Array], Net], key: jax.Array, number: int) -> Job:
    of_net, of_noise = (seed_of(key, "disorder_average", 2 * number + i) for i in (0, 1))
    net = make(key_from(of_net))
    if not isinstance(net, AnyNet):
        raise TypeError(f"make must return a net, not {type(net).__name__}")
    require_binary(net, "disorder_average")
    require_energy(net, "disorder_average")
    return net, of_noise


def _temper_sample(temperatures: AnyArray, settings: _Settings, job: Job) -> Tempered:
    return temper(job[0], temperatures, key=key_from(job[1]), record=None, **settings._asdict())


def _sample_observables(temperatures: AnyArray, settings: _Settings, job: Job) -> Observables:
    return run_observables(_temper_sample(temperatures, settings, job))


def _run_batched(
    jobs: Iterator[Job], temperatures: AnyArray, settings: _Settings, count: int, mesh: Mesh | None
) -> Generator[Observables, None, None]:
    while batch := list(itertools.islice(jobs, count)):
        if len({_tree_signature(job) for job in batch}) > 1:
            yield from map(partial(_sample_observables, temperatures, settings), batch)
            continue
        # The last batch is padded with copies, so that it shares the compilation of the others.
        filled = jax.device_get(batch + batch[-1:] * (count - len(batch)))
        stacks, structure = jax.tree.flatten(jax.tree.map(lambda *each: np.stack(each), *filled))
        # What the nets have in common, such as a lattice's graph, is not mapped over.
        common = [stack[0] if (stack == stack[:1]).all() else None for stack in stacks[:-1]]
        common.append(None)  # the seeds
        own = [stack if same is None else None for stack, same in zip(stacks, common, strict=True)]
        cost = batch[0][0].couplings.sweep_cost * settings.sweeps
        runs = map_rows(
            _temper_batch, (temperatures, common), own, (structure, settings), mesh, cost
        )
        yield from map(run_observables, unstack(runs)[: len(batch)])


def _tree_signature(job: Job) -> Hashable:
    leaves, structure = jax.tree.flatten(job)
    return structure, *((leaf.shape, leaf.dtype) for leaf in map(np.asarray, leaves))


@partial(jax.jit, static_argnums=(2, 3))
def _temper_batch(
    shared: PyTree,
    rows: list[jax.Array | None],
    structure: jax.tree_util.PyTreeDef,
    settings: _Settings,
) -> Tempered:
    temperatures, common = shared

    def one(own: list[jax.Array | None]) -> Tempered:
        leaves = [mine if same is None else same for mine, same in zip(own, common, strict=True)]
        return _temper_sample(temperatures, settings, jax.tree.unflatten(structure, leaves))

    return jax.vmap(one)(rows)
