"""LSTM, GRU and RNN, unrolled over a proven number of steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxfix.graph.patch import MisfitError, Patch, Value
from onnxfix.rewrites.builder import Builder
from onnxfix.rewrites.lowering import EXACT, ROUNDING, lowers, reforms
from onnxfix.rewrites.lowerings.common import stacked
from onnxfix.rewrites.lowerings.control import unstack

Activation = Callable[[Value], Value]
Product = Callable[[Value], Value]  # with the weights of one direction
State = list[Value]  # the hidden state first
_NODES_EACH_STEP = 16
_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# The operator that each activation is, and which of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}


@dataclass
class Cell:
    """The weights and settings of one direction."""

    op: Builder
    recur: Product
    bias: Value | None  # of the recurrence, unless it is in the input's projection
    peepholes: Value | None
    activations: list[Activation]
    clip: float | None

    def gates(self, x: Value, count: int) -> list[Value]:
        size = x.number(-1) // count
        return self.op.several("Split", count, x, [size] * count, axis=-1)

    def activate(self, which: int, x: Value) -> Value:
        return self.activations[which](self.op.Clip(x, -self.clip, self.clip) if self.clip else x)


def _rnn_step(cell: Cell, x: Value, state: State) -> State:
    return [cell.activate(0, x + cell.recur(state[0]))]


def _gru_step(cell: Cell, x: Value, state: State, linear_before_reset: int = 0) -> State:
    (hidden,) = state
    xz, xr, xh = cell.gates(x, 3)
    recurrent = cell.recur(hidden)
    hz, hr, hh = cell.gates(recurrent + cell.bias if cell.bias else recurrent, 3)
    update, reset = cell.activate(0, xz + hz), cell.activate(0, xr + hr)
    if linear_before_reset:
        candidate = xh + reset * hh
    else:
        candidate = xh + cell.gates(cell.recur(reset * hidden), 3)[2]
    return [(1 - update) * cell.activate(1, candidate) + update * hidden]


def _lstm_step(cell: Cell, x: Value, state: State, input_forget: int = 0) -> State:
    hidden, memory = state
    admit, emit, forget, candidate = cell.gates(x + cell.recur(hidden), 4)
    peepholes = cell.gates(cell.peepholes, 3) if cell.peepholes else None
    if peepholes:
        admit, forget = admit + peepholes[0] * memory, forget + peepholes[2] * memory
    admit = cell.activate(0, admit)
    forget = 1 - admit if input_forget else cell.activate(0, forget)
    memory = forget * memory + admit * cell.activate(1, candidate)
    emit = cell.activate(0, emit + peepholes[1] * memory if peepholes else emit)
    return [emit * cell.activations[2](memory), memory]


_STEPS: dict[str, Callable[..., State]] = {"LSTM": _lstm_step, "GRU": _gru_step, "RNN": _rnn_step}


@reforms("layout", "LSTM GRU RNN", EXACT, lambda patch: patch.get("layout"))
def steps_first(op: Builder, patch: Patch) -> list[Value | None]:
    """With the steps on the first axis, and the batch behind them."""
    inputs = [
        op.Transpose(value, perm=[1, 0, 2]) if value and position in (0, 5, 6) else value
        for position, value in enumerate(patch.inputs)
    ]
    orders = [2, 0, 1, 3], [1, 0, 2], [1, 0, 2]
    outputs = zip(op.again(patch, *inputs, layout=None), orders, strict=False)
    return [value and op.Transpose(value, perm=order) for value, order in outputs]


@lowers("LSTM GRU RNN", ROUNDING)
def recurrent(
    op: Builder,
    x: Value,
    weights: Value,
    recurrence: Value,
    *optional: Value | None,
    **settings: Any,
) -> list[Value]:
    def product(matrices: Value, side: int) -> Product:
        matrix = op.Transpose(op.Gather(matrices, side), perm=[1, 0])
        return lambda rows: rows @ matrix

    settings["hidden_size"] = settings.get("hidden_size") or recurrence.number(2)
    products = partial(product, weights), partial(product, recurrence)
    return unrolled(op, op.lowered.op, x, *products, *optional, **settings)


def unrolled(
    op: Builder,
    kind: str,
    x: Value,
    weights: Callable[[int], Product],  # by direction
    recurrence: Callable[[int], Product],
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int,
    direction: str = "forward",
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **variant: int,
) -> list[Value]:
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names = activations or _DEFAULTS[kind] * len(backwards)
    functions = _activations(op, names, list(activation_alpha), list(activation_beta))
    x = op.Transpose(x, perm=[1, 0, 2]) if layout else x
    zeros = op.Expand(op.like(0, x), [op.size(x, 1), hidden_size])
    initial = [hidden, memory] if kind == "LSTM" else [hidden]
    outputs, finals = [], []
    for side, is_backward in enumerate(backwards):
        b, p = (v and op.Gather(v, side) for v in (bias, peepholes))
        projected, late_bias = _biased(
            op, weights(side)(x), b, variant.get("linear_before_reset", 0)
        )
        own = functions[side * len(_DEFAULTS[kind]) :]
        cell = Cell(op, recurrence(side), late_bias, p, own, clip)
        state = [op.Gather(given, side, axis=layout) if given else zeros for given in initial]
        step = partial(_STEPS[kind], cell, **variant)
        steps, state = _unroll(op, step, projected, state, lengths, is_backward)
        outputs.append(stacked(steps, layout))
        finals.append(state)
    return [
        stacked(outputs, 1 + layout),
        *(stacked(v, layout) for v in zip(*finals, strict=True)),
    ]


def _activations(
    op: Builder, names: Sequence[str], alphas: list[float], betas: list[float]
) -> list[Activation]:
    spelled, unused = (
        {name.lower(): name for name in _ACTIVATIONS},
        {"alpha": alphas, "beta": betas},
    )
    functions: list[Activation] = []
    for given in names:
        if (name := spelled.get(given.lower())) is None:
            raise MisfitError(f"its activation {given} has no rewrite")
        settings = {key: unused[key].pop(0) for key in _ACTIVATIONS[name] if unused[key]}
        functions.append(partial(getattr(op, name), **settings))
    return functions


def _biased(
    op: Builder, projected: Value, bias: Value | None, keeps_apart: int
) -> tuple[Value, Value | None]:
    """The input's share of all steps, and the recurrence's bias where it cannot go in there."""
    if bias is None:
        return projected, None
    half = bias.number(0) // 2
    early, late = op.several("Split", 2, bias, [half, half])
    return (projected + early, late) if keeps_apart else (projected + (early + late), None)


def _unroll(
    op: Builder,
    step: Callable[[Value, State], State],
    projected: Value,
    state: State,
    lengths: Value | None,
    is_backward: bool,
) -> tuple[list[Value], State]:
    slices = list(enumerate(unstack(op, projected, 0, _NODES_EACH_STEP)))
    is_full = lengths is None or set(lengths.numbers or [0]) == {len(slices)}
    ends = None if is_full else op.Unsqueeze(lengths, [1])
    outputs = {}
    for time, x in reversed(slices) if is_backward else slices:
        new = step(x, state)
        outputs[time] = new[0]
        if ends:  # a row that has ended keeps its state, and gives zeros
            runs = op.Less(time, ends)
            outputs[time] = op.Where(runs, new[0], 0)
            new = [op.Where(runs, *pair) for pair in zip(new, state, strict=True)]
        state = new
    if ends:
        state = [op.Where(op.Less(0, ends), value, 0) for value in state]
    return [outputs[time] for time, _ in slices], state
