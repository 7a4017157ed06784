"""What only a `--target` asks for."""

from functools import partial

import onnx

from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import change_dims, unused_dim_names
from onnxfix.graph.dtypes import INT64
from onnxfix.graph.editor import Editor
from onnxfix.graph.ir_version import needed_ir_version
from onnxfix.graph.names import identifier
from onnxfix.rewrites.chunks import Split
from onnxfix.shapes.expr import Dim, Expr, symbols
from onnxfix.shapes.symbols import UNPROVEN, fresh_symbols, named


@rule("ir-limit", "error", requested=True)
def ir_limit(context: Context) -> Faults:
    """The IR version is higher than the target loads.

    Exporters stamp the newest that their onnx knows. It is lowered where the model holds nothing
    that needs it. Newer metadata stays, since older runtimes skip it.
    """
    stated, limit = context.model.ir_version, context.target.ir_version
    if limit is None or stated <= (limit := min(limit, onnx.IR_VERSION)):
        return
    needed, reason = needed_ir_version(context.index)
    problem = f"it is {stated}, and {context.target.name} loads up to {limit}"
    if needed is None or needed > limit:
        yield Fault("IR version", f"{problem}, but {reason} needs a newer runtime")
    else:
        yield Fault(
            "IR version", f"{problem}; lower it", partial(Editor.set_ir_version, version=limit)
        )


@rule("dim-name", "error", requested=True)
def dim_name(context: Context) -> Faults:
    """An input's dim has a name that the target cannot read.

    tract reads names as formulas. For it, each name that is not an identifier becomes one, so code
    that binds the old name must use the new one. Elsewhere, only numbers and the inputs'
    names stay.
    """
    if not context.target.plain_dim_names:
        return
    names = unused_dim_names(context.index)
    for name in sorted(context.input_dim_names):
        if (
            not all(identifier(part) == part or part.isdigit() for part in name.split("."))
            or name[0].isdigit()
        ):
            new = names.fresh(identifier(name))
            yield Fault(f"dim '{name}'", f"rename it to '{new}'", partial(change_dims, {name: new}))


@rule("reshape-target", "warning", requested=True)
def reshape_target(context: Context) -> Faults:
    """The shape for a Reshape or Expand is computed in a way that the target cannot follow.

    Paddle and TensorFlow exports pass sizes through int32, after which tract reports "shape input
    is variable". For tract, such a shape becomes a constant where it is proven, with 0, 1 or -1
    for its dynamic sizes.
    """
    if not context.target.no_narrow_sizes:
        return
    facts, narrowed = context.facts, set[str]()
    for node in context.index.nodes():
        is_narrow = node.op == "Cast" and node.get("to") != INT64
        if node.op not in ("Shape", "Size") and (is_narrow or not narrowed.isdisjoint(node.inputs)):
            narrowed.update(node.outputs)
        if (
            node.op not in ("Reshape", "Expand")
            or node.input(1) not in narrowed
            or node.get("allowzero")
        ):
            continue
        x, values = facts.input(node), facts.input(node, 1).value
        if values is None or None in values or not any(isinstance(v, Expr) for v in values):
            continue
        keep, offset = (0, 0) if node.op == "Reshape" else (1, len(values))
        target = [
            dim if type(dim) is int else keep if dim == x.dim(axis - offset) else -1
            for axis, dim in enumerate(values)
        ]
        if target.count(-1) <= (node.op == "Reshape"):
            patch = context.builder.patch(node).set_input(1, context.builder.const(target))
            yield Fault(node, f"its computed target always means {target}; store that", patch)


@rule("dynamic-size", "error", requested=True)
def dynamic_size(context: Context) -> Faults:
    """A size is dynamic where the target needs a number.

    QNN needs static inputs and outputs, CANN static outputs, and QNN and tract constant Split
    sizes. The finding gives the `--dim` that pins the size, or names the node where it comes to
    depend on the data.
    """
    target = context.target
    if target.static_inputs:
        yield from _dynamic_inputs(context)
        if context.input_dim_names:
            return  # the rest follows from those
    for claim in context.claims if target.static_outputs else ():
        dims = claim.declared.dims
        if claim.is_model_output and (dims is None or not all(isinstance(d, int) for d in dims)):
            open_axes = [axis for axis, dim in enumerate(dims or ()) if not isinstance(dim, int)]
            causes = [
                f"axis {axis} {_cause(context, claim.proven_dims()[axis])}" for axis in open_axes
            ]
            cause = "; ".join(causes) or "its rank is not proven"
            yield Fault(claim, f"{target.name} needs its size, but {cause}")
    for node in context.index.nodes("Split") if target.constant_split else ():
        split = Split.of(context.builder.patch(node))
        if (
            split.sizes is None
            and split.length is None
            and not (split.divides and not split.has_sizes)
        ):
            cause = _cause(context, context.facts.input(node).dim(split.axis))
            yield Fault(node, f"{target.name} needs constant sizes, but {split.where} {cause}")
        elif split.sizes is None and split.has_sizes:
            yield Fault(node, f"{target.name} needs constant sizes; export the model with those")


def _dynamic_inputs(context: Context) -> Faults:
    seen = set()
    for name, kind in context.inputs.items():
        if kind.dims is None:
            message = f"{context.target.name} needs its shape; use --input-shape {name}=..."
            yield Fault(f"input '{name}'", message)
        for axis, dim in enumerate(kind.dims or ()):
            if isinstance(dim, str) and dim not in seen:
                seen.add(dim)
                message = (
                    f"{context.target.name} needs a number for axis {axis}; pin it with {_pin(dim)}"
                )
                yield Fault(f"input '{name}'", message, details={"dim": dim})


def _pin(name: str) -> str:
    return f"--dim {name}=N" if name.replace(".", "_").isidentifier() else f"--dim '{name}=N'"


def _cause(context: Context, dim: Dim | None) -> str:
    if dim is None:
        return "is not proven, as below a custom operator or an input of any rank"
    for text in fresh_symbols(dim):
        origin = context.facts.origins[text] or "an input"
        if text[0] == UNPROVEN:
            return (
                f"is not proven from {origin} on: it depends on the data, or runtimes differ on it"
            )
        if getattr(origin, "op", "") == "Resize":
            return f"follows the inputs through {origin}; pin them with --dim"
        return f"depends on the data from {origin} on; cut the model there, or pad to a fixed size"
    names = [name for name in sorted(context.input_dim_names) if named(name).text in symbols(dim)]
    return f"is dynamic; pin it with {' '.join(map(_pin, names))}"
