"""What only a `--target` asks for."""

from onnxfix.fixers.fitting import target

RULES = (target.dim_name, target.reshape_target)
HEADER = (target.ir_limit,)
VERDICTS = (target.dynamic_size,)
