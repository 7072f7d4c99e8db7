"""Functions with hand-written rules, right and wrong, for the checker's tests."""

import jax
import jax.numpy as jnp
import numpy as np

W = np.random.default_rng(0).normal(size=(30, 30))


def sines(w):
    return jnp.sin(w).sum()


def custom_vjp(f, backward, forward=None):
    wrapped = jax.custom_vjp(lambda w: f(w))
    wrapped.defvjp(lambda w: ((forward or f)(w), w), lambda w, c: (backward(w, c),))
    return wrapped


def with_backward(f, gradient):
    return custom_vjp(f, lambda w, c: c * gradient(w))
