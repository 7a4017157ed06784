"""The rules that follow changed axes. They load the followers only when an option asks."""

from onnxfix.fixers.rule import Context, Faults, rule


@rule("free-axis", "note", repeats=True, requested=True)
def free_axis(context: Context) -> Faults:
    """`--input-shape` changes an axis that was a number, and the graph is made to follow.

    Constants that hard-code the old size are rewritten where they have one reading: the target of
    a Reshape or an Expand, the end of a Slice, position ids, a causal mask. Otherwise nothing is
    written, and the node that still needs the old size is named.
    """
    if context.options.input_shapes and not context.batching.is_followed:
        from onnxfix.fixers.axes.freeing import free_lengths

        yield from free_lengths(context)


@rule("dynamic-batch", "note", repeats=True, requested=True)
def dynamic_batch(context: Context) -> Faults:
    """`--dynamic-batch` frees axis 0 of the inputs and follows it through the graph.

    Each row then gives what the original gives for that row. Constants that hard-code the batch
    are rewritten, also where it is merged or moved, and those that were folded for one row are
    repeated. Where the batch is on another axis, name it there with `--input-shape`. If a node
    mixes or drops rows, or the axis cannot be followed, nothing is written and the node is named.
    """
    options = context.options
    if (options.dynamic_batch or options.input_shapes) and not context.batching.inputs:
        from onnxfix.fixers.axes.batches import free_batch

        yield from free_batch(context)
