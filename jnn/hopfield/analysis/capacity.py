"""Measuring capacity and basins, over independent sets of random patterns."""

import itertools
from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jnn.core.checks import real_array, require_count, require_finite
from jnn.core.devices import matmul
from jnn.core.estimates import Estimate, mean_and_error
from jnn.core.memory import require_memory
from jnn.core.progress import progress_bar
from jnn.core.pytrees import Record, static
from jnn.core.tables import ShownAsTable, Table
from jnn.hopfield.dynamics.recall import recall
from jnn.hopfield.dynamics.sample import sample
from jnn.hopfield.engines.choice import choose_engine
from jnn.hopfield.nets.base import AnyNet, Net, RealValued, Rule, require_binary
from jnn.hopfield.noise import key_from, seed_of
from jnn.hopfield.rules.store import store
from jnn.hopfield.states import centred_overlap, corrupt


class Capacity(ShownAsTable, Record):
    """The result of `capacity`: final overlaps over a grid of loads, noises and temperatures.

    The grid has one axis for each of `load`, `noise` and `temperature` that was given as a list.

    Attributes:
        units: N, the number of units.
        load: The loads P/N, after P was rounded to a whole number.
        noise: The fractions of units that were flipped in the cues.
        temperature: The temperatures.
        overlaps: Each final state's overlap with the pattern that its cue came from, of shape
            (*grid, sets, cues). With an `activity`, it is centred: Σ(ξ − a)s / Σ(ξ − a)ξ.

    >>> found = capacity(200, 0.05, key=jax.random.key(0), noise=[0.1, 0.5], sets=2)
    >>> found.recalled().mean.round().tolist(), round(float(found.basin().mean), 1)
    ([1.0, 0.0], 0.3)
    """

    units: int = static()
    load: np.ndarray
    noise: np.ndarray
    temperature: np.ndarray
    overlaps: np.ndarray

    @property
    def overlap(self) -> Estimate:
        """The mean overlap on the grid, with its standard error over the sets of patterns."""
        return mean_and_error(self.overlaps.mean(-1), -1)

    def recalled(self, threshold: float = 0.9) -> Estimate:
        """The fraction of cues that ended with an overlap of at least `threshold`."""
        return mean_and_error((self.overlaps >= threshold).mean(-1), -1)

    def basin(self, threshold: float = 0.9) -> Estimate:
        """The radius of the basin of attraction: the noise at which half of the cues are lost.

        It is NaN if, in any set of patterns, that lies outside the noises that were tried.
        """
        return self._crossing("noise", int(self.load.ndim), threshold)

    def critical_load(self, threshold: float = 0.9) -> Estimate:
        """The load at which half of the cues are lost; NaN if outside the loads, in any set."""
        return self._crossing("load", 0, threshold)

    def table(self) -> Table:
        settings = itertools.product(*map(np.ravel, (self.load, self.noise, self.temperature)))
        columns = self.overlap.texts(), self.recalled().texts()
        rows = [
            [*(f"{v:.4g}" for v in at), *rest] for at, *rest in zip(settings, *columns, strict=True)
        ]
        return Table(["load", "noise", "temperature", "overlap", "share recalled"], rows)

    def _crossing(self, name: str, axis: int, threshold: float) -> Estimate:
        """Where the fraction recalled falls through ½ along an axis, interpolated in each set."""
        values = getattr(self, name)
        if values.size < 2 or (np.diff(values) < 0).any():
            raise ValueError(f"this needs a rising list of at least two values of {name}")

        def crossing(shares: np.ndarray) -> float:
            lost = np.argmax(np.append(shares, 0) < 0.5)
            if lost in (0, len(values)):
                return 0.0 if lost == 0 == values[0] else np.nan
            return np.interp(0.5, shares[[lost, lost - 1]], values[[lost, lost - 1]])

        shares = (self.overlaps >= threshold).mean(-1)
        crossings = np.apply_along_axis(crossing, axis, shares)
        # A mean over only the sets that cross would be biased toward the middle of the grid.
        return mean_and_error(crossings + 0 * crossings.sum(-1, keepdims=True), -1)


def capacity(
    units: int,
    load: ArrayLike,
    *,
    key: jax.Array,
    noise: ArrayLike = 0.0,
    temperature: ArrayLike = 0.0,
    rule: Rule | Callable[[np.ndarray], AnyNet] = "hebb",
    sets: int = 8,
    cues: int = 32,
    sweeps: int = 100,
    update: str | None = None,
    activity: float = 0.0,
    progress: bool | None = None,
) -> Capacity:
    """Measures storage capacity and basins of attraction on random patterns.

    For each setting it stores random patterns, runs the dynamics from corrupted copies of them, and
    records the final overlaps, as in Amit, Gutfreund and Sompolinsky (1985). One net is in memory
    at a time, and all loads share one compilation.

    Args:
        units: N, the number of units.
        load: α = P/N. This, `noise` and `temperature` are each a number or a list.
        key: The random key for the patterns, the cues and the thermal noise.
        noise: The fraction of each cue's units that are flipped.
        temperature: 0 runs `recall`. Above 0 it runs `sample`, and averages the overlap over the
            second half of the sweeps.
        rule: A learning rule as for `store`, or a function from patterns to a net, such as `dense`.
        sets: The number of independent sets of patterns. Within a set, a higher load adds patterns
            to those of a lower one.
        cues: The number of cues for each set and setting. They cycle through the patterns.
        sweeps: The number of sweeps of sampling, and the limit on those of recall.
        update: The update order, as for `recall`.
        activity: The mean value of a pattern's units. Unless it is 0, overlaps are centred.
        progress: Whether to show a progress bar; by default, on a terminal or in a notebook.

    Returns:
        A `Capacity`, with every final overlap, and means and errors over the sets.

    >>> found = capacity(200, [0.05, 0.3], key=jax.random.key(0), sets=2)
    >>> found.overlaps.shape, found.recalled().mean.round().tolist()
    ((2, 2, 32), [1.0, 0.0])
    """
    for name, count in {"units": units, "sets": sets, "cues": cues, "sweeps": sweeps}.items():
        require_count(name, count)
    if not -1 < activity < 1:
        raise ValueError(f"activity must lie between −1 and 1, not {activity}")
    load, noise, temperature = map(
        _checked_axis, ("load", "noise", "temperature"), (load, noise, temperature)
    )
    counts = np.maximum(1, np.round(load * units)).astype(int)
    most, settings = int(counts.max()), noise.size * temperature.size
    needed = 10 * units * (most + 2 * settings * cues)
    what = f"{most:,} patterns of {units:,} units"
    require_memory(needed, what, "lower the load or the units", on_host=True)

    overlaps = np.zeros((counts.size, noise.size, temperature.size, sets, cues), np.float32)
    with progress_bar("net", sets * counts.size, progress) as show:
        for number in range(sets):
            rng = np.random.default_rng(np.asarray(seed_of(key, "capacity", salt=number)))
            ups = rng.random((most, units), np.float32) < (1 + activity) / 2
            patterns = 2 * ups.view(np.int8) - 1
            for i, count in enumerate(counts.ravel()):
                net = _pad_net(_make_net(rule, patterns[:count]), most)
                targets = patterns[np.arange(cues) % count].astype(np.float32)
                means = targets.mean(1, float, keepdims=True) * (activity != 0)
                probes = centred_overlap(targets, means, 1)
                noise_key, run_key = map(
                    key_from, rng.integers(2**32, size=(2, 2), dtype=np.uint32)
                )
                starts = [corrupt(noise_key, targets[:, None], share) for share in noise.ravel()]
                overlaps[i, :, :, number] = _final_overlaps(
                    net,
                    probes,
                    np.stack(starts)[:, :, 0],
                    temperature.ravel(),
                    run_key,
                    sweeps,
                    update,
                )
                show(number * counts.size + i + 1, f"load {count / units:.3g}")
    shape = (*load.shape, *noise.shape, *temperature.shape, sets, cues)
    return Capacity(units, np.asarray(counts / units), noise, temperature, overlaps.reshape(shape))


def _checked_axis(name: str, values: ArrayLike) -> np.ndarray:
    values = np.asarray(real_array(name, values), float)
    require_finite(name, values)
    if values.ndim > 1 or not values.size or values.min() < 0:
        raise ValueError(f"{name} must be a number or a list of them, none negative, not {values}")
    return values


def _make_net(
    rule: Rule | Callable[[np.ndarray], AnyNet], patterns: np.ndarray
) -> Net | RealValued:
    if not callable(rule):
        return store(patterns, rule)
    with jax.default_matmul_precision("highest"):
        made = rule(patterns.astype(np.float32))
    return made if isinstance(made, Net | RealValued) else store(patterns, lambda _: made)


def _pad_net(net: Net | RealValued, patterns: int) -> Net | RealValued:
    compiles_for_each_size = choose_engine(net).name != "simd"
    return jax.device_put(net.pad_patterns(patterns)) if compiles_for_each_size else net


def _final_overlaps(
    net: Net | RealValued,
    probes: np.ndarray,
    starts: np.ndarray,
    temperatures: np.ndarray,
    key: jax.Array,
    sweeps: int,
    update: str | None,
) -> np.ndarray:
    """The overlaps after recall or sampling, of shape (noises, temperatures, cues)."""
    overlaps, warm = np.zeros((len(starts), len(temperatures), len(probes))), temperatures > 0
    if not warm.all():
        states = np.asarray(recall(net, starts, update, sweeps, key).states)
        overlaps[:, ~warm] = (states * probes).mean(-1, float)[:, None]
    if warm.any():
        chains = sample(
            require_binary(net, "sample"),
            starts[:, None],
            key=key,
            temperature=temperatures[warm, None],
            sweeps=sweeps,
            update=update,
            record=Partial(matmul, probes.astype(np.float32)),
            burn_in=sweeps // 2,
        )
        sums = np.einsum("...iti->...it", np.asarray(chains.recorded))
        overlaps[:, warm] = sums.mean(-1, float) / net.size
    return overlaps
