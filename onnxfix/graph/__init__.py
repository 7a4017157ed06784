"""The model as the rules see it: an index to read, and edits to change it."""
