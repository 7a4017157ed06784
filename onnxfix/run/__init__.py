"""Running the repair on one model, on many, or on a graphsurgeon Graph."""
