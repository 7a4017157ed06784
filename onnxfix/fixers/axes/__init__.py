"""Following the batch axis through a graph that was exported for one batch size."""
