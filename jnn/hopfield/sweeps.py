"""One sweep over the units, a block at a time, for a tile of cues."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int

from jnn.backend import matmul
from jnn.hopfield import bits
from jnn.hopfield.bits import Words
from jnn.hopfield.couplings import Block, Couplings
from jnn.shuffling import permutation

Order = Int[Array, " padded_units"]


def visiting_order(key: jax.Array | None, size: int, padded: int) -> Order:
    """The units as a sweep visits them: from 0 up, or shuffled by `key`. Padding comes last."""
    order = jnp.arange(padded, dtype=jnp.int32)
    return order if key is None else order.at[:size].set(permutation(key, size))


def cut_into_blocks(couplings: Couplings, order: Order, block_units: int) -> Block:
    """Every block of a sweep, stacked, with each unit coupled only to those visited before it."""

    def block(units: jax.Array) -> Block:
        within, data = couplings.block(units)
        return Block(jnp.tril(within, -1), data)

    return lax.map(block, order.reshape(-1, block_units))


def sweep(
    couplings: Couplings,
    blocks: Block,
    summary: jax.Array,
    states: Words,
    held: Words,
    synchronous: bool,
) -> Words:
    """Sets sᵢ ← sgn(hᵢ) once for each unit that is not `held`. States are in the blocks' order."""

    def visit(summary: jax.Array, step: tuple[Block, Words, Words]) -> tuple[jax.Array, Words]:
        block, old, held = step
        fields = couplings.fields(block, summary, old)

        def decide(fields: jax.Array) -> Words:
            return (bits.pack(couplings.total(block, fields) < 0) & ~held) | (old & held)

        if synchronous:
            return summary, decide(fields)

        # Unit i must see the changes of the units before it: s′ = sgn(h + L(s′ − s)), where L is
        # strictly lower triangular. Round k of iterating that gets the first k units right, so
        # its one fixed point is the unit-by-unit result. A few rounds usually reach it.
        def refine(guesses: tuple[Words, Words]) -> tuple[Words, Words]:
            guess = guesses[1]
            return guess, decide(fields + matmul(block.within, bits.spins(guess) - bits.spins(old)))

        _, new = lax.while_loop(lambda pair: bits.differ(*pair), refine, (old, decide(fields)))
        return couplings.absorb(block, summary, old, new), new

    def by_block(words: Words) -> jax.Array:
        return words.reshape(len(blocks.within), -1, words.shape[1])

    _, new = lax.scan(visit, summary, (blocks, by_block(states), by_block(held)))
    return new.reshape(states.shape)
