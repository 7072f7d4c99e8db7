"""Annealing and its schedule, against enumeration and dwave-samplers' recorded results."""

import itertools
import math

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats
from scipy.linalg import block_diag

import jnn
from benchmarks import optimisation_problems as problems
from jnn import hopfield
from jnn.hopfield.dynamics import chains, schedule
from jnn.hopfield.dynamics.anneal import annealing_schedule
from jnn.hopfield.dynamics.time_to_solution import time_to_solution
from tests.hopfield.oracle import hebb, spins

KEY = jax.random.key(0)
STATES = np.array(list(itertools.product([1, -1], repeat=10)))[:, ::-1]


def symmetric(seed, size, density=1.0):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.integers(-3, 4, (size, size)) * (rng.random((size, size)) < density), 1)
    return upper + upper.T


def costs_of(q, states):
    bits = (np.asarray(states) > 0).astype(q.dtype)
    return (bits @ q * bits).sum(1)


Q = np.random.default_rng(0).integers(-9, 10, (10, 10))
SMALL = hopfield.from_qubo(Q)


@pytest.mark.parametrize("engine", ["simd", "blocked", "scan"])
def test_annealing_a_sparse_net_is_the_same_under_jit_and_on_every_engine(engine):
    net = hopfield.from_weights(scipy.sparse.csr_array(symmetric(3, 70, 0.1)))
    options = {"key": KEY, "restarts": 5, "sweeps": 25}
    traced = jax.jit(lambda net: hopfield.anneal(net, engine=engine, **options))(net)
    jax.tree.map(np.testing.assert_array_equal, traced, hopfield.anneal(net, **options))


@pytest.mark.parametrize("costs", [np.arange(12) * 7, np.arange(12) * 0.37])
@pytest.mark.parametrize("engine", ["simd", "blocked"])
def test_the_best_restart_is_judged_by_exact_energy_under_huge_penalties(costs, engine):
    q = 1e8 * (np.ones((12, 12)) - 8 * np.eye(12)) + np.diag(costs)  # choose exactly four
    out = hopfield.anneal(hopfield.from_qubo(q), key=KEY, restarts=30, sweeps=2, engine=engine)
    chosen = (np.asarray(out.states, float) + 1) / 2
    exact = (chosen @ q * chosen).sum(1)
    assert len(np.unique(out.energy)) < len(np.unique(exact.round(2)))
    np.testing.assert_array_equal(out.energy, exact.astype(np.float32))
    np.testing.assert_array_equal(out.best, out.states[exact.argmin()])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_annealing_solves_a_qubo_at_any_scale(form):
    q, bits = np.random.default_rng(0).integers(-9, 10, (10, 10)), (STATES + 1) // 2
    costs = ((bits @ q) * bits).sum(1)
    for scale in (1, 1e-6):
        net = hopfield.from_qubo(form(q * scale))
        out = hopfield.anneal(net, key=KEY, restarts=8, sweeps=100)
        assert out.energy.min() == pytest.approx(costs.min() * scale, rel=1e-5)
        best = (np.asarray(out.best) + 1) // 2
        assert best @ q @ best == costs.min()


def test_annealing_finds_a_stored_pattern():
    patterns = spins(0, 2, 100)
    out = hopfield.anneal(hopfield.store(patterns), key=KEY, restarts=4, sweeps=50)
    assert abs(patterns @ out.best).max() == 100
    assert out.energy.min() == -0.5 * (out.best @ hebb(patterns) @ out.best) / 100


@pytest.mark.parametrize(("name", "least"), [("G1", 11624), ("G11", 562), ("G22", 13293)])
def test_the_g_set_with_default_settings(outside_data, name, least):
    graph = jnn.data.read_graph(outside_data / "gset" / f"{name}.txt")
    out = hopfield.anneal(hopfield.from_max_cut(graph), key=KEY)
    side = np.asarray(out.best) > 0
    assert side @ graph @ ~side == -out.energy.min() >= least


def test_the_default_schedule_suits_a_penalty():
    """Choose ten of the costs 1 to 100. dwave-samplers' best read is 92, and its mean 222."""
    q = 100 * np.ones((100, 100)) + np.diag(np.arange(1, 101) - 2000)
    costs = hopfield.anneal(hopfield.from_qubo(q), key=KEY).exact_energy + 10_000
    assert 55 <= costs.min() <= 92
    assert costs.mean() < 180


@pytest.mark.parametrize(
    ("make", "settings", "peers_mean"),
    [
        (problems.max_cut, (150, 6, True), -124.89),
        (problems.assignment, (8, 2), -2_863.18),
        (problems.tour, (9, 1.5), -22.45),
        (problems.k_cluster, (60, 12, 1), -1_757.29),
        (problems.knapsack, (25, 1), -1_809_616.22),
        (problems.partition, (24, 5000), -3_953_462_691.52),
    ],
)
def test_the_default_beats_the_mean_of_dwave_samplers(make, settings, peers_mean):
    """Each figure is the mean of 512 reads of version 1.8.0, with its defaults."""
    q = make(np.random.default_rng(7), *settings)
    assert costs_of(q, hopfield.anneal(hopfield.from_qubo(q), key=KEY).states).mean() < peers_mean


def test_a_short_run_melts_the_heaviest_unit():
    net = hopfield.from_weights(np.zeros((600, 600)), [64] + [1] * 599)
    assert annealing_schedule(net, 100)[0] > 128


def test_warm_states_are_judged_after_a_descent(monkeypatch):
    """At this temperature they are random, and the best of 20 descents beats that of one."""
    q = problems.knapsack(np.random.default_rng(7), 25, 1)
    start, clamp = spins(0, len(q)), np.arange(len(q)) < 3

    def run(key, sweeps=500):
        options = {"states": start, "clamp": clamp, "temperatures": np.full(sweeps, 1e7)}
        return hopfield.anneal(hopfield.from_qubo(q), key=key, **options)

    found = run(KEY)
    assert (np.asarray(found.states)[:, clamp] == start[clamp]).all()
    assert np.quantile(found.exact_energy, 0.75) < np.median(run(KEY, 499).exact_energy)
    monkeypatch.setattr(chains, "_CHUNK_VALUES", 20_000)
    jax.tree.map(np.testing.assert_array_equal, jax.jit(run)(KEY), found)


def test_an_assignment_is_solved():
    costs = np.random.default_rng(3).integers(1, 101, (6, 6))
    q = problems.assignment(np.random.default_rng(3), 6, 1.5)
    chosen = np.asarray(hopfield.anneal(hopfield.from_qubo(q), key=KEY).best).reshape(6, 6) > 0
    assert (chosen.sum(0) == 1).all() and (chosen.sum(1) == 1).all()
    assert costs[chosen].sum() == costs[optimize.linear_sum_assignment(costs)].sum()


def test_a_few_units_on_a_scale_of_their_own_get_sweeps():
    w = scipy.sparse.csr_array(block_diag(symmetric(0, 10), np.zeros((190, 190))))
    net = hopfield.from_weights(w, np.repeat([0, 10**5], [10, 190]))
    temperatures = np.asarray(annealing_schedule(net))
    assert (temperatures < 30).mean() > 0.15
    assert ((temperatures > 30) & (temperatures < 3000)).mean() < 0.01


@given(st.integers(0, 100), st.integers(1, 40), st.integers(1, 3000), st.integers(-60, 10))
def test_a_schedule_falls_and_scales_with_the_energy(seed, size, sweeps, power):
    w, bias = symmetric(seed, size, 0.5), np.arange(size) % 3 + 0.5
    plain = np.asarray(annealing_schedule(hopfield.from_weights(w, bias), sweeps))
    assert plain.shape == (sweeps,) and plain[-1] > 0 and (np.diff(plain) <= 0).all()
    net = hopfield.from_weights(w * 2.0**power, bias * 2.0**power)
    np.testing.assert_array_equal(annealing_schedule(net, sweeps), plain * 2.0**power)


def test_the_whole_number_schedule_is_the_one_that_its_formula_gives():
    """With one gap, ΔE/T over the sweeps has the gamma distribution of shape 8 and mean 7."""
    temperatures = annealing_schedule(hopfield.from_weights(np.zeros((3, 3)), 32), 50_000)
    shares = np.arange(5000, 50_000, 5000)
    expected = stats.gamma(8, scale=7 / 8).ppf(shares / 50_000)
    np.testing.assert_allclose(64 / np.asarray(temperatures)[shares], expected, rtol=0.02)


@pytest.mark.parametrize("engine", ["blocked", "scan"])
def test_a_real_problem_has_one_schedule_on_every_engine_and_under_jit(engine):
    net = hopfield.from_qubo(problems.tour(np.random.default_rng(0), 5, 2))
    traced = jax.jit(lambda net: annealing_schedule(net, 50_000, engine=engine))(net)
    np.testing.assert_array_equal(traced, annealing_schedule(net, 50_000))


def test_the_pilot_is_short_and_the_schedule_is_the_default(monkeypatch):
    updates, advance = [], schedule.advance

    def counting(net, plan, chains, engine):
        updates.append(len(chains.states) * plan.stops[-1])
        return advance(net, plan, chains, engine)

    monkeypatch.setattr(schedule, "advance", counting)
    found = hopfield.anneal(SMALL, key=KEY)
    assert 0 < sum(updates) < 64 * 1000 / 100
    np.testing.assert_array_equal(found.temperatures, annealing_schedule(SMALL))


def test_ties_and_forbidden_states_set_no_scale():
    flat = hopfield.anneal(hopfield.from_qubo(np.zeros((4, 4))), key=KEY, sweeps=5)
    assert np.isfinite(flat.temperatures).all() and not flat.exact_energy.any()
    sizes = np.float32([[2, np.inf, 1e-7, np.nan], [2, 2, 2, 0]])
    assert (schedule._quantiles(np, sizes) == 2).all()


@given(st.integers(0, 1000))
def test_a_clamp_gives_the_optimum_among_the_states_that_agree(seed):
    start, clamp = spins(seed, 10), spins(seed + 1, 10) > 0
    found = hopfield.anneal(SMALL, key=KEY, states=start, clamp=clamp, sweeps=100)
    assert (np.asarray(found.states)[:, clamp] == start[clamp]).all()
    allowed = STATES[(start == STATES)[:, clamp].all(1)]
    assert found.exact_energy.min() == costs_of(Q, allowed).min()


def test_the_schedule_is_that_of_the_free_units():
    w = scipy.sparse.csr_array(block_diag(symmetric(0, 10), 10**4 * symmetric(1, 30)))
    options = {"key": KEY, "states": np.ones(40), "clamp": np.arange(40) >= 10, "sweeps": 50}
    assert hopfield.anneal(hopfield.from_weights(w), **options).temperatures.max() < 50


def test_each_restart_has_its_own_start_and_clamp_under_jit_too():
    starts, clamps = spins(0, 5, 10), spins(1, 5, 10) > 0

    def run(starts, clamps, engine="auto"):
        return hopfield.anneal(SMALL, key=KEY, states=starts, clamp=clamps, sweeps=9, engine=engine)

    plain, traced = run(starts, clamps), jax.jit(run, static_argnums=2)
    assert (np.asarray(plain.states) == starts)[clamps].all()
    jax.tree.map(np.testing.assert_array_equal, traced(starts, clamps, "blocked"), plain)
    assert np.isnan(traced(0 * starts, None, "auto").energy).all()


def test_a_start_is_used_and_never_lost():
    cold = hopfield.anneal(SMALL, key=KEY, states=STATES[::50], temperatures=[0])
    np.testing.assert_array_equal(cold.states, hopfield.recall(SMALL, STATES[::50]).states)
    costs = costs_of(Q, STATES)
    hot = hopfield.anneal(SMALL, key=KEY, states=STATES[costs.argmin()], temperatures=[1e6] * 3)
    assert hot.exact_energy.tolist() == [costs.min()] * 64


@pytest.mark.parametrize(("rule", "update"), [("metropolis", None), ("glauber", "random")])
def test_the_last_states_are_samples(rule, update):
    options = {"rule": rule, "update": update, "keep": "last", "restarts": 4000}
    found = hopfield.anneal(SMALL, key=KEY, temperatures=np.full(60, 9), **options)
    costs = costs_of(Q, STATES)
    error = found.exact_energy.mean() - special.softmax(-costs / 9) @ costs
    assert abs(error) < 4 * stats.sem(found.exact_energy)
    np.testing.assert_array_equal(found.energy, found.history[:, -1])


def test_the_rule_and_the_order_are_used():
    options = {"key": KEY, "sweeps": 5, "temperatures": np.full(5, 9), "keep": "last"}
    choices = [{}, {"rule": "glauber"}, {"update": "random"}]
    found = [hopfield.anneal(SMALL, **options, **choice).states for choice in choices]
    assert len(np.unique(found, axis=0)) == 3


@pytest.mark.parametrize("engine", ["simd", "blocked"])
def test_exact_energies_keep_every_digit(engine, tmp_path):
    q = 10**8 * (np.ones((12, 12), int) - 8 * np.eye(12, dtype=int)) + np.diag(np.arange(12) * 7)
    found = hopfield.anneal(hopfield.from_qubo(q), key=KEY, restarts=30, sweeps=2, engine=engine)
    jnn.save(tmp_path / "found", found)
    exact = costs_of(q, found.states)
    assert jnn.load(tmp_path / "found").exact_energy.tolist() == exact.tolist()
    assert np.asarray(found.energy).tolist() != exact.tolist()
    assert found.time_to_solution(exact.min()).successes == (exact == exact.min()).sum()


def test_time_to_solution_and_its_intervals():
    found = time_to_solution([1] * 30 + [2] * 170, 1, 0.5, confidence=0.9)
    shares = stats.binomtest(30, 200).proportion_ci()
    expected = [0.5 * math.log(0.1) / math.log(1 - p) for p in (0.15, shares.high, shares.low)]
    np.testing.assert_allclose([found.time, found.low, found.high], expected)
    hits = np.random.default_rng(0).binomial(200, 0.15, 4000)
    assert found.error == pytest.approx(np.std(0.5 * math.log(0.1) / np.log1p(-hits / 200)), 0.15)

    always, never = time_to_solution([1] * 9, 1, 3), time_to_solution([2] * 9, 1)
    assert always.time == always.low == 3 < always.high
    assert never.time == never.high == math.inf and str(never).startswith("over 11.2 (0 of 9")


def test_a_results_time_is_in_sweeps_or_in_seconds():
    found = hopfield.anneal(SMALL, key=KEY, restarts=50, temperatures=[9, 9], keep="last")
    target = found.exact_energy.min()
    runs = time_to_solution(found.exact_energy, target).time
    assert runs > 1
    assert found.time_to_solution(target).time == pytest.approx(2 * runs)
    assert found.time_to_solution(target, seconds=5).time == pytest.approx(runs / 10)


def test_a_miss_within_rounding_needs_a_tolerance():
    energies = np.float32([-0.7, 0])
    with pytest.raises(ValueError, match="tolerance="):
        time_to_solution(energies, -0.7)
    assert time_to_solution(energies, -0.7, tolerance=1e-6).successes == 1
    assert time_to_solution([-(10**12), 1 - 10**12], -(10**12)).successes == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clamp": np.ones(10, bool)}, "give states="),
        ({"states": np.zeros(10)}, "only −1 and \\+1"),
        ({"states": np.ones((3, 10)), "restarts": 4}, "each of the 4 restarts"),
        ({"states": np.ones((2, 3, 10))}, "one state of shape"),
        ({"states": np.ones(10), "clamp": [0, 3]}, "boolean mask"),
        ({"temperatures": 1.0}, "one for each sweep"),
        ({"temperatures": [3, 2, 1], "sweeps": 500}, "leave sweeps out"),
        ({"keep": "first"}, "'best', 'last'"),
        ({"update": "synchronous"}, "'sequential', 'random'"),
        ({"restarts": 0}, "at least 1"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        hopfield.anneal(SMALL, key=KEY, **options)


def test_other_refusals():
    with pytest.raises(MemoryError, match="fewer restarts"):
        hopfield.anneal(SMALL, key=KEY, states=np.ones(10), restarts=10**12)
    for arguments, message in [
        (([], 0), "one for each run"),
        (([np.nan], 0), "NaN"),
        (([0], np.nan), "finite energy"),
        (([0], 0, -1), "above 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            time_to_solution(*arguments)
    with pytest.raises(ValueError, match=r"99% is 0\.99"):
        time_to_solution([0], 0, confidence=99)
