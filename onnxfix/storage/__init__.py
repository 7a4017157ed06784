"""Files: reading a model without its weights, and writing it so that nothing is lost."""
