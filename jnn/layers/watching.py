"""A record of what passes through each layer of a model, forward and backward."""

from dataclasses import dataclass, field
from typing import Any

from jnn.layers.base import Layer, Params
from jnn.layers.context import Context, prepared


@dataclass(eq=False)
class Visit:
    """One use of one layer. The last three are set by the backward pass."""

    path: str
    layer: Layer
    params: Params
    x: Any
    context: Context
    output: Any
    d_output: Any = None
    d_params: Any = None
    d_input: Any = None

    @property
    def is_innermost(self) -> bool:
        return not self.layer.children()


@dataclass(eq=False)
class Log:
    """Visits in the order they ended, so a container comes after its layers."""

    forward: list[Visit] = field(default_factory=list)
    backward: list[Visit] = field(default_factory=list)


def watched(model: Layer, log: Log, path: str = "") -> Layer:
    """A model that computes the same, and writes to `log`. Make and use it within one trace."""
    children = {
        # A wrapper that takes its layer's name adds nothing to the paths of its parameters.
        key: watched(child, log, path if _is_wrapper(model, key) else f"{path}/{key}".lstrip("/"))
        for key, child in model.children().items()
    }
    return _Watched(model, model.with_children(children), path or model.name, log)


def _is_wrapper(model: Layer, key: str) -> bool:
    return key == "layer" and model.name == model.children()[key].name


class _Watched(Layer):
    original: Layer
    inner: Layer
    path: str
    log: Log

    @property
    def name(self) -> str:
        return self.original.name

    def forward(self, params: Params, x: Any, context: Context) -> tuple[Any, tuple]:
        output, saved = self.inner.forward(params, x, context)
        self.log.forward.append(Visit(self.path, self.original, params, x, context, output))
        return output, (self.log.forward[-1], saved)

    def backward(self, params: Params, saved: tuple, d_output: Any) -> tuple[Params, Any]:
        visit, inner_saved = saved
        visit.d_output = d_output
        visit.d_params, visit.d_input = self.inner.backward(params, inner_saved, d_output)
        self.log.backward.append(visit)
        return visit.d_params, visit.d_input

    def apply(self, params: Params, x: Any, context: Context | None = None) -> Any:
        return self.forward(params, x, prepared(context))[0]  # a nested jit would leak its tracers
