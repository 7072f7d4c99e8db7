"""Measuring capacity and basins, over independent sets of random patterns."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jnn.core.checks import as_key, real_array, require_count, require_finite, require_share
from jnn.core.devices import matmul
from jnn.core.estimates import Estimate, mean_and_error
from jnn.core.memory import require_memory
from jnn.core.progress import progress_bar
from jnn.core.pytrees import Record, static
from jnn.core.tables import ShownAsTable, Table
from jnn.hopfield.continuous import Modern
from jnn.hopfield.nets import Net
from jnn.hopfield.retrieval import recall
from jnn.hopfield.rules import store
from jnn.hopfield.sampling import sample
from jnn.hopfield.states import corrupt


class Capacity(ShownAsTable, Record):
    """Arrays have an axis for each of `load`, `noise` and `temperature` that was a list."""

    units: int = static()
    load: np.ndarray
    """P/N, for the whole numbers of patterns that were stored."""
    noise: np.ndarray
    temperature: np.ndarray
    overlaps: np.ndarray
    """(..., sets, cues): each final state's overlap with the pattern that it started from."""

    @property
    def overlap(self) -> Estimate:
        """The mean, with its standard error over the independent sets."""
        return mean_and_error(self.overlaps.mean(-1), -1)

    def recalled(self, threshold: float = 0.9) -> Estimate:
        """The share of cues that ended with an overlap of at least `threshold`."""
        return mean_and_error((self.overlaps >= threshold).mean(-1), -1)

    def basin(self, threshold: float = 0.9) -> Estimate:
        """The basin's radius, as a share of N: the noise at which half of the cues are lost."""
        return self._half_way("noise", int(self.load.ndim), threshold)

    def critical_load(self, threshold: float = 0.9) -> Estimate:
        """The load at which half of the cues are lost."""
        return self._half_way("load", 0, threshold)

    def table(self) -> Table:
        settings = itertools.product(*map(np.ravel, (self.load, self.noise, self.temperature)))
        columns = self.overlap.texts(), self.recalled().texts()
        rows = [
            [*(f"{v:.4g}" for v in at), *rest] for at, *rest in zip(settings, *columns, strict=True)
        ]
        return Table(["load", "noise", "temperature", "overlap", "share recalled"], rows)

    def _half_way(self, name: str, axis: int, threshold: float) -> Estimate:
        """Interpolated in each set. One that never falls to a half counts at the last value."""
        values = getattr(self, name)
        if values.size < 2 or (np.diff(values) < 0).any():
            raise ValueError(f"this needs a rising list of at least two values of {name}")

        def crossing(shares: np.ndarray) -> float:
            lost = np.argmax(np.append(shares, 0) < 0.5)
            if lost in (0, len(values)):
                return values[min(lost, len(values) - 1)]
            return np.interp(0.5, shares[[lost, lost - 1]], values[[lost, lost - 1]])

        shares = (self.overlaps >= threshold).mean(-1)
        return mean_and_error(np.apply_along_axis(crossing, axis, shares), -1)


def capacity(
    units: int,
    load: Any,
    *,
    key: jax.Array,
    noise: Any = 0.0,
    temperature: Any = 0.0,
    rule: str | Callable[[Any], Any] = "hebb",
    sets: int = 8,
    cues: int = 32,
    sweeps: int = 100,
    update: str | None = None,
    activity: float = 0.0,
    progress: bool | None = None,
) -> Capacity:
    """Stores random patterns, starts from corrupted copies, and measures where those end.

    One net is in memory at a time, and all loads share one compilation.

    Args:
        load: P/N. This, `noise` and `temperature` are each a number or a list.
        noise: The share of each cue's units that are flipped.
        temperature: Above 0, an overlap is the mean over the second half of the sweeps.
        rule: As for `store`, or a function from the patterns to any net, such as `dense`.
        sets: Independent sets of patterns. Within one, each load adds to the last one's patterns.
        cues: For each set and setting, taken from the patterns in turn.
        activity: The mean of a pattern's units.

    >>> found = capacity(200, [0.05, 0.3], key=jax.random.key(0), sets=2)
    >>> found.overlaps.shape, found.recalled().mean.round().tolist()
    ((2, 2, 32), [1.0, 0.0])
    """
    for name, count in {"units": units, "sets": sets, "cues": cues, "sweeps": sweeps}.items():
        require_count(name, count)
    require_share("the size of activity", abs(activity))
    load, noise, temperature = map(
        _axis, ("load", "noise", "temperature"), (load, noise, temperature)
    )
    counts = np.maximum(1, np.round(load * units)).astype(int)
    most, settings = int(counts.max()), noise.size * temperature.size
    needed = 10 * units * (most + 2 * settings * cues)
    require_memory(needed, f"{most:,} patterns of {units:,} units", "lower the load or the units")

    overlaps = np.zeros((counts.size, noise.size, temperature.size, sets, cues), np.float32)
    with progress_bar("net", sets * counts.size, progress) as show:
        for number in range(sets):
            keys = jax.random.split(jax.random.fold_in(as_key(key, "capacity"), number), 3)
            rng = np.random.default_rng(np.asarray(jax.random.bits(keys[0], (4,), jnp.uint32)))
            ups = rng.random((most, units), np.float32) < (1 + activity) / 2
            patterns = np.where(ups, np.int8(1), np.int8(-1))
            for i, count in enumerate(counts.ravel()):
                net = _with_room(_made(rule, patterns[:count]), most)
                targets = patterns[np.arange(cues) % count].astype(np.float32)
                noise_key, run_key = (jax.random.fold_in(each, i) for each in keys[1:])
                starts = np.stack([corrupt(noise_key, targets, share) for share in noise.ravel()])
                overlaps[i, :, :, number] = _final_overlaps(
                    net, targets, starts, temperature.ravel(), run_key, sweeps, update
                )
                show(number * counts.size + i + 1, f"load {count / units:.3g}")
    shape = (*load.shape, *noise.shape, *temperature.shape, sets, cues)
    return Capacity(units, np.asarray(counts / units), noise, temperature, overlaps.reshape(shape))


def _axis(name: str, values: Any) -> np.ndarray:
    values = np.asarray(real_array(name, values), float)
    require_finite(name, values)
    if values.ndim > 1 or not values.size or values.min() < 0:
        raise ValueError(f"{name} must be a number or a list of them, none negative, not {values}")
    return values


def _made(rule: Any, patterns: np.ndarray) -> Any:
    if not callable(rule):
        return store(patterns, rule)
    with jax.default_matmul_precision("highest"):
        made = rule(patterns.astype(np.float32))
    return made if isinstance(made, Net | Modern) else store(patterns, lambda _: made)


def _with_room(net: Any, patterns: int) -> Any:
    if isinstance(net, Modern):
        return jax.device_put(net.with_room(patterns))
    return jax.device_put(Net(net.couplings.with_room(patterns), None, net.shape, None))


def _final_overlaps(
    net: Any, targets: Any, starts: Any, temperatures: Any, key: Any, sweeps: int, update: Any
) -> np.ndarray:
    """(noises, temperatures, cues)."""
    overlaps, warm = np.zeros((len(starts), len(temperatures), len(targets))), temperatures > 0
    if not warm.all():
        states = np.asarray(recall(net, starts, update, sweeps, key).states)
        overlaps[:, ~warm] = (states * targets).mean(-1, float)[:, None]
    if warm.any():
        chains = sample(
            net,
            starts[:, None],
            key=key,
            temperature=temperatures[warm, None],
            sweeps=sweeps,
            update=update,
            record=Partial(matmul, targets),
            burn_in=sweeps // 2,
        )
        sums = np.einsum("...iti->...it", np.asarray(chains.recorded))
        overlaps[:, warm] = sums.mean(-1, float) / net.size
    return overlaps
