"""What each runtime needs, as data. docs/targets.md says where each entry comes from."""

import re
from dataclasses import dataclass, field
from functools import cache

from onnxfix.errors import UsageError


@dataclass(frozen=True)
class Target:
    name: str = ""
    ir_version: int | None = None  # the highest that it loads
    opsets: dict[str, int] = field(default_factory=dict)  # the highest, by domain
    split_sizes: bool = False  # every Split lists its sizes
    constant_split: bool = False  # and as a constant
    no_empty_chunk: bool = False
    plain_dim_names: bool = False
    no_narrow_sizes: bool = False  # it loses track of a size that is cast to int32
    static_inputs: bool = False
    static_outputs: bool = False
    inline_if: bool = False
    loader: str | None = None  # its key in loaders.LOADERS, if it can run here
    release: str | None = None  # as "1.17", where one was asked for


TARGETS = {
    target.name: target
    for target in (
        Target("openvino", split_sizes=True, loader="openvino"),
        Target(
            "tract",
            loader="tract",
            split_sizes=True,
            constant_split=True,
            plain_dim_names=True,
            no_narrow_sizes=True,
            inline_if=True,
        ),
        Target(
            "qnn",
            loader="qnn",
            split_sizes=True,
            constant_split=True,
            no_empty_chunk=True,
            static_inputs=True,
            static_outputs=True,
            inline_if=True,
        ),
        Target("cann", static_outputs=True),
        Target("tensorrt", inline_if=True),
        *(Target(name, loader=name) for name in ("opencv", "mnn", "tvm", "iree")),
    )
}

# From this release of onnxruntime on: the highest IR version, opset and ai.onnx.ml opset.
ONNXRUNTIME = {
    (1, 15): (9, 19, 3),
    (1, 17): (9, 20, 4),
    (1, 18): (10, 21, 5),
    (1, 21): (10, 22, 5),
    (1, 23): (11, 23, 5),
    (1, 24): (13, 25, 5),
    (1, 25): (13, 26, 5),
    (1, 32): (14, 28, 5),
}
NEWEST_ONNXRUNTIME = ONNXRUNTIME[max(ONNXRUNTIME)]


@cache
def find_target(name: str | None) -> Target:
    if name is None:
        return Target()
    if name in TARGETS:
        return TARGETS[name]
    if name == "onnxruntime":
        name += "==" + _installed_onnxruntime()
    match = re.fullmatch(r"onnxruntime==(\d+)\.(\d+)(\..*)?", name)
    if not match:
        known = ", ".join(["onnxruntime", "onnxruntime==X.Y", *TARGETS])
        raise UsageError(f"unknown target '{name}'; the targets are {known}")
    wanted = int(match[1]), int(match[2])
    if wanted < min(ONNXRUNTIME):
        raise UsageError("the limits of onnxruntime before 1.15 are not known; use --opset N")
    ir_version, opset, ml = ONNXRUNTIME[max(known for known in ONNXRUNTIME if known <= wanted)]
    release, opsets = f"{match[1]}.{match[2]}", {"": opset, "ai.onnx.ml": ml}
    return Target(
        f"onnxruntime {release}", ir_version, opsets, loader="onnxruntime", release=release
    )


def _installed_onnxruntime() -> str:
    """Read from the package's metadata, since importing it is slow and starts its telemetry."""
    from importlib import metadata

    for build in ("", "-gpu", "-directml", "-openvino", "-cann", "-training"):
        for distribution in metadata.distributions(name="onnxruntime" + build):
            return distribution.version
    return "{}.{}".format(*max(ONNXRUNTIME))
