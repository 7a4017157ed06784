"""How the inputs' dynamic dims are spelled."""

from functools import partial

from onnxfix.findings import shape_text
from onnxfix.fixers.rule import Context, Fault, Faults, rule
from onnxfix.graph.dims import unused_dim_names
from onnxfix.graph.editor import Editor
from onnxfix.graph.names import identifier
from onnxfix.graph.types import declared
from onnxfix.shapes.symbols import is_misspelled


@rule("input-dim", "error")
def input_dim(context: Context) -> Faults:
    """An input's dim is negative, a placeholder such as `?`, or unset.

    Shape inference takes -1 for a number, onnxruntime takes two `?` for one size, and tract
    refuses all of them. Each such axis gets a name of its own, as in `x_dim0`. Real names stay,
    and so does 0, which is a real size. In a sequence or a map the dim is left unset, since a name
    would say that all elements agree.
    """
    names = None
    for entry in context.model.graph.input:
        old = declared(entry.type)
        nameable = not {"sequence", "map"}.intersection(old.wrap)
        dims = list(old.dims or ())
        for axis, dim in enumerate(dims):
            if nameable and (dim is None or is_misspelled(dim)):
                names = names or unused_dim_names(context.index)
                dims[axis] = names.fresh(f"{identifier(entry.name)}_dim{axis}")
            elif is_misspelled(dim):
                dims[axis] = None
        if dims != list(old.dims or ()):
            yield Fault(
                f"input '{entry.name}'",
                f"name each dynamic axis: {shape_text(old.dims)} -> {shape_text(dims)}",
                partial(Editor.declare, entry=entry, new=old._replace(dims=tuple(dims))),
                None if any(map(is_misspelled, old.dims or ())) else "warning",
            )
