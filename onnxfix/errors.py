"""Everything that the library raises."""

# What code runs into when a node has the wrong number or kind of inputs or attributes.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class OnnxFixError(Exception):
    """The base of every error. Its text names the cause and the way out."""


class UsageError(OnnxFixError):
    """The options are wrong, or do not fit this model."""


class ModelError(OnnxFixError):
    """The input is not a model that can be worked on."""


class WriteError(OnnxFixError):
    """The output could not be written. Existing files are as they were."""
