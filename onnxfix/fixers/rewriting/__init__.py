"""The rules that carry out the larger rewrites."""
