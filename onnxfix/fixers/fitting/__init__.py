"""What only a `--target` asks for."""

from onnxfix.fixers.fitting import header, sizes, table

RULES = (sizes.forced_dim, sizes.dim_name, sizes.reshape_target)
TABLE = (table.target,)
HEADER = (header.ir_limit,)
VERDICTS = (sizes.dynamic_size,)
