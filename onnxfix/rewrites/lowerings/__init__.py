"""The rewrites, by family. Every module here is imported when the first one is needed."""
