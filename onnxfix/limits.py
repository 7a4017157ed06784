"""Limits that keep a small file from costing much time or memory. All lie above real models."""

NESTING = 64  # subgraphs and function calls inside one another
INLINED_NODES = 2_000_000  # nodes, with a function's body counted at each call
ROUNDS = 100  # of a rule whose repairs bring new findings to light
REWRITE_DEPTH = 12  # rewrites inside one another
UNROLLED_NODES = 50_000  # for one Loop, Scan or direction of an LSTM, GRU or RNN
FOLDED_BYTES = 16 << 20  # of a tensor that --fold loads or computes
FOLDING_GROWTH = 32 << 20  # bytes that --fold adds, beyond values of up to INTEGER_VALUES elements
NODES_BESIDE_CHECKER = 15_000  # above it, the index is dropped before onnx's checker runs
RANK = 64  # a higher rank counts as unknown
INTEGER_VALUES = 1024  # elements of an integer tensor whose values are followed
FLOAT_VALUES = 16  # the same for floats, which shapes use only as scales
FORMULA_LENGTH = 240  # characters; a longer formula becomes a fresh symbol
FORMULA_TERMS = 256  # terms of a product of sums
MESSAGE_DEPTH = 99  # protobuf reads no deeper; each subgraph takes three levels
PROTOBUF_BYTES = 2**31 - 32  # protobuf's C++ parser stops a little short of 2 GB
