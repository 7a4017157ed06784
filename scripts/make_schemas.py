"""Write the signatures of onnxruntime's own operators, from the installed release's registry."""

import json
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnxfix.graph.contrib import DOMAIN, MARKS, TABLE


def parameters(formals):
    return [f"{p.name}{MARKS[p.option.name]}: {p.typeStr}" for p in formals]


def signature(schema):
    attributes = sorted(schema.attributes.items())
    return {
        "inputs": parameters(schema.inputs),
        "outputs": parameters(schema.outputs),
        "types": {c.type_param_str: sorted(c.allowed_type_strs) for c in schema.type_constraints},
        "attributes": [
            f"{name}{MARKS['Single' if a.required else 'Optional']}: {a.type.name}"
            for name, a in attributes
        ],
    }


def main():
    standard = {(s.name, s.since_version) for s in onnx.defs.get_all_schemas_with_history()}
    own = {
        f"{schema.domain}.{schema.name}".lstrip("."): signature(schema)
        for schema in get_all_operator_schema()
        if schema.domain == DOMAIN or not (schema.domain or (schema.name, 1) in standard)
        if schema.since_version == 1
    }
    lines = [f'"#": "From onnxruntime {onnxruntime.__version__}, by scripts/make_schemas.py."']
    lines += [f"{json.dumps(op)}: {json.dumps(own[op])}" for op in sorted(own)]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
