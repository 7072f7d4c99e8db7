"""Sampling and annealing by other libraries, and as an expert would write them in Numba."""

from collections.abc import Callable
from typing import Any

import dimod
import mcising
import numba
import numpy as np
import openjij
import scipy.sparse
from dwave.samplers import SimulatedAnnealingSampler


def glauber_with_numba(patterns: np.ndarray, temperature: float, sweeps: int) -> Callable[..., Any]:
    """On all cores, carrying each chain's overlaps, in rows padded to whole vectors."""
    count, size = patterns.shape
    columns = np.pad(patterns.T, ((0, 0), (0, -count % 16))).astype(np.float32, order="C")
    return lambda starts: _glauber(columns, count, starts, 2 / (temperature * size), sweeps)


@numba.njit(parallel=True, fastmath=True)
def _glauber(columns: Any, count: int, starts: Any, steepness: float, sweeps: int) -> np.ndarray:
    states, (size, width) = starts.copy(), columns.shape
    for chain in numba.prange(len(states)):
        state, m = states[chain], np.zeros(width, np.float32)
        for unit in range(size):
            for p in range(width):
                m[p] += state[unit] * columns[unit, p]
        for _ in range(sweeps):
            for unit in range(size):
                field = np.float32(-count) * state[unit]
                for p in range(width):
                    field += columns[unit, p] * m[p]
                odds_against = np.exp(np.float32(-steepness) * field)
                if (np.random.random() * (1 + odds_against) < 1) != (state[unit] > 0):  # noqa: NPY002
                    state[unit] = -state[unit]
                    change = np.float32(2) * state[unit]
                    for p in range(width):
                        m[p] += change * columns[unit, p]
    return states


def lattice_by_mcising(side: int, chains: int, sweeps: int, temperature: float) -> list[float]:
    """Metropolis sweeps from all +1. Gives each chain's energy a site."""
    energies = []
    for seed in range(chains):
        simulation = mcising.IsingSimulation(side, 1.0, 0.0, 0.0, 0.0, seed)
        simulation.set_spins(np.ones((side, side), np.int8))
        simulation.sweep(sweeps, temperature=temperature)
        energies.append(simulation.energy())
    return energies


def _max_cut_model(graph: Any) -> Any:
    """Its energy is minus the cut, as jnn's is, so that a temperature means the same."""
    upper = scipy.sparse.triu(graph).tocoo()
    couplings = upper.row, upper.col, upper.data / 2
    return dimod.BQM.from_numpy_vectors(
        np.zeros(graph.shape[0]), couplings, -upper.sum() / 2, dimod.SPIN
    )


def cuts_by_dwave(graph: Any, restarts: int, temperatures: np.ndarray) -> Callable[[], np.ndarray]:
    model, betas = _max_cut_model(graph), 1 / np.asarray(temperatures, float)
    options = {"beta_schedule_type": "custom", "beta_schedule": betas, "seed": 0}
    sampler = SimulatedAnnealingSampler()
    return lambda: -sampler.sample(model, num_reads=restarts, **options).record.energy


def cuts_by_openjij(
    graph: Any, restarts: int, temperatures: np.ndarray
) -> Callable[[], np.ndarray]:
    model, sampler = _max_cut_model(graph), openjij.SASampler()
    schedule = [(1 / float(temperature), 1) for temperature in temperatures]
    options = {"num_reads": restarts, "schedule": schedule, "sparse": True}
    return lambda: -sampler.sample(model, **options).record.energy
