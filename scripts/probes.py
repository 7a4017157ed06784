"""Models of one node, with which make_targets.py finds out what a runtime takes.

They come from the real exports of the zoo, from probes.onnxtxt and from ONNX's node tests.
"""

import copy
import pickle
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import judges
import numpy as np
import onnx
import zoo
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import onnxfix
from onnxfix.fixers.fitting.node_forms import forms_of, main_operand, operands
from onnxfix.graph.dtypes import FLOAT, NUMPY, dtype_text, first_ir_version
from onnxfix.graph.index import Index
from onnxfix.graph.schemas import history
from onnxfix.graph.weights import Weights
from onnxfix.rewrites.builder import Builder
from onnxfix.shapes import Fact, infer

CACHE = Path(__file__).parents[1] / ".cache" / "probes.pickle"
MOST_PER_OPERATOR, MOST_ELEMENTS = 16, 100_000
RANK_MATTERS = re.compile("Conv|Pool|Gemm|MatMul|Normalization|GridSample|Resize|Attention|Rotary")


@dataclass(frozen=True)
class Probe:
    node: onnx.NodeProto
    opset: int
    arrays: dict
    fed: frozenset  # the other inputs are initializers
    is_dynamic: bool = False  # on axis 0 of what is fed
    computed: str = ""  # an input that follows from the shape of a dynamic input

    @property
    def op(self):
        return ".".join(filter(None, (self.node.domain, self.node.op_type)))

    @cached_property
    def feed(self):
        feed = {name: array for name, array in self.arrays.items() if name in self.fed}
        return feed | ({"sized": np.zeros(2, np.float32)} if self.computed else {})

    def _build(self, outputs):
        nodes, stored = [self.node], {k: v for k, v in self.arrays.items() if k not in self.fed}
        if self.computed:
            # Elements that can be sizes follow the dynamic one, which is 2 in the run.
            wanted = stored.pop(self.computed)
            factor = np.asarray(wanted > 0).astype(np.int64)
            stored |= {"zero": np.array(0), "factor": factor}
            stored["offset"] = np.asarray(wanted - 2 * factor)
            nodes[:0] = [
                helper.make_node("Shape", ["sized"], ["sizes"]),
                helper.make_node("Gather", ["sizes", "zero"], ["size"]),
                helper.make_node("Mul", ["size", "factor"], ["scaled"]),
                helper.make_node("Add", ["scaled", "offset"], [self.computed]),
            ]
        inputs = [_entry(name, array) for name, array in self.feed.items()]
        for entry in inputs:
            if entry.name == "sized" or self.is_dynamic:
                for dim in entry.type.tensor_type.shape.dim[:1]:
                    dim.dim_param = f"{'S' if self.computed else 'N'}{dim.dim_value}"
        tensors = [numpy_helper.from_array(array, name) for name, array in stored.items()]
        graph = helper.make_graph(nodes, "probe", inputs, outputs, tensors)
        imports = [helper.make_opsetid("", self.opset)]
        ir_version = helper.find_min_ir_version_for(imports)
        if self.node.domain:
            imports.append(helper.make_opsetid(self.node.domain, 1))
        return helper.make_model(graph, opset_imports=imports, ir_version=max(ir_version, 7))

    @cached_property
    def expected(self):
        """None if no reference computes it."""
        model = self._build([onnx.ValueInfoProto(name=name) for name in self.node.output if name])
        # On processors without VNNI, onnxruntime's products of uint8 and int8 saturate.
        for run in (_reference,) if "Integer" in self.op else (judges.run, _reference):
            try:
                outputs = run(model, self.feed)
            except Exception:
                continue
            return outputs if all(isinstance(o, np.ndarray) for o in outputs) else None
        return None

    @cached_property
    def model(self):
        names = filter(None, self.node.output)
        outputs = [_entry(name, array) for name, array in zip(names, self.expected, strict=True)]
        for entry in outputs:
            if self.is_dynamic or self.computed:
                for dim in entry.type.tensor_type.shape.dim:
                    dim.Clear()
        return self._build(outputs)

    @cached_property
    def _described(self):
        index = Index(self.model, Weights())
        patch = Builder(index, infer(index)).patch(index.main.nodes[-1])
        for value in filter(None, patch.inputs):
            value.fact = _fact(self.arrays[value.name], value.name not in self.fed)
        for value, array in zip(filter(None, patch.outputs), self.expected, strict=True):
            value.fact = _fact(array, False)
        return patch, operands(patch)

    @property
    def operands(self):
        return self._described[1]

    @property
    def main(self):
        return main_operand(self.operands)

    @cached_property
    def words(self):
        """Its forms, without those that are an accident of the example."""
        words = {word for word in forms_of(*self._described) if self._tells(word)}
        if self.op == "Cast":  # a runtime may have both types, and not this pair
            words.add(" ".join(f"{o.name}={dtype_text(o.fact.dtype)}" for o in self.operands))
        if len(together := words & {"ceil_mode=1", "count_include_pad=1", "pads"}) > 1:
            words.add(" ".join(sorted(together)))
        return words | ({"dynamic"} if self.is_dynamic else set())

    def _tells(self, word):
        name, _, value = word.partition("=")
        if name == "rank":
            return bool(RANK_MATTERS.search(self.op))
        if word.endswith("<0") and word[:-2] in [operand.name for operand in self.operands]:
            return word[:-2] in ("axes", "axis", "indices", "steps", "pads", "starts", "ends")
        is_flag = value in ("0", "1") and not re.search("axis|size|num_|start|end|group|^k$", name)
        return is_flag or not value.lstrip("-").isdigit()

    def with_float_outputs(self, dtypes):
        """The model with a Cast after each output of these types."""
        model = judges.copy_of(self.model)
        for entry in model.graph.output:
            if entry.type.tensor_type.elem_type in dtypes:
                cast = helper.make_node("Cast", [entry.name], [f"{entry.name}_float"], to=FLOAT)
                model.graph.node.append(cast)
                entry.name, entry.type.tensor_type.elem_type = cast.output[0], FLOAT
        return model

    def in_opset(self, opset):
        """None where this node cannot be written in it."""
        if opset == self.opset or self.node.domain:
            return replace(self, opset=opset)
        try:
            graph = onnxfix.fix(self.model, opset=opset, select=["opset"]).model.graph
        except onnxfix.OnnxFixError:
            return None
        nodes = [node for node in graph.node if node.op_type != "Constant"]
        if [node.op_type for node in nodes] != [self.node.op_type]:
            return None
        arrays = self.arrays | {t.name: numpy_helper.to_array(t) for t in graph.initializer}
        if not arrays.keys() >= set(filter(None, nodes[0].input)):
            return None
        return _probe(nodes[0], opset, arrays, self.fed)

    def with_type(self, dtype):
        """With this element type in place of its main one."""
        schema, old = self._described[0].schema, self.main.fact.dtype
        variable = next(p for p in (*schema.inputs, *schema.outputs) if p.name == self.main.name)
        new, arrays = helper.tensor_dtype_to_np_dtype(dtype), dict(self.arrays)
        for at, name in enumerate(self.node.input):
            if name and schema.input(at).variable == variable.variable:
                small = np.nan_to_num(arrays[name].astype(float)).clip(-100, 100)
                whole = np.abs(np.round(small)) % 4 + 1
                arrays[name] = np.asarray(small if new.kind == "f" else whole).astype(new)
        probe = replace(self, arrays=arrays)
        is_other = dtype != old and dtype in variable.dtypes
        return probe if is_other and probe.expected and probe.main.fact.dtype == dtype else None


def _reference(model, feed):
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]


def _dtype(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def _entry(name, array):
    return helper.make_tensor_value_info(name, _dtype(array), array.shape)


def _fact(array, is_known):
    is_followed = is_known and array.dtype.kind in "if" and array.size <= 1024
    return Fact(array.shape, tuple(array.ravel().tolist()) if is_followed else None, _dtype(array))


def _probe(node, opset, arrays, fed):
    arrays = {name: arrays[name] for name in node.input if name}
    if any(not isinstance(array, np.ndarray) for array in arrays.values()):
        return None
    if not arrays or sum(array.size for array in arrays.values()) > MOST_ELEMENTS:
        return None
    fed = frozenset(arrays.keys() & fed or [next(iter(arrays))])
    probe = Probe(copy.deepcopy(node), opset, arrays, fed)
    # Narrow floats and integers cannot be handed to the runtimes; stored() probes those.
    if any(array.dtype.isbuiltin == 2 for array in arrays.values()) or not probe.expected:
        return None
    is_narrow = any(array.dtype.isbuiltin == 2 for array in probe.expected)
    casts_to = [a.i for a in node.attribute if a.name in ("to", "output_dtype") and a.i]
    return None if is_narrow or set(casts_to) - NUMPY.keys() else probe


def _opset(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


def _from_model(model, feed):
    """Each node, with what reaches it in a real run. Weights and sizes are constants."""
    model = judges.without_annotations(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    arrays |= feed | dict(zip(names, judges.run(model, feed), strict=True))
    fed, seen = set(feed), set()
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and fed.intersection(node.input):
            fed.update(node.output)
        given = [(getattr(arrays.get(n), "dtype", 0), np.ndim(arrays.get(n))) for n in node.input]
        kind = node.op_type, str(node.attribute), str(given), *(n in fed for n in node.input)
        has_body = any(attribute.HasField("g") for attribute in node.attribute)
        if kind not in seen and not has_body and fed.intersection(node.input):
            seen.add(kind)
            yield _probe(node, _opset(model), arrays, fed)


def _from_node_test(test):
    (node, *others), imports = test.model.graph.node, test.model.opset_import
    if others or node.domain not in ("", "ai.onnx.ml"):
        return None
    names = [entry.name for entry in test.model.graph.input]
    values = [
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        for value in test.data_sets[0][0]
    ]
    values = [np.array(value) if isinstance(value, np.generic) else value for value in values]
    opset = 18 if node.domain else imports[0].version
    return _probe(node, opset, dict(zip(names, values, strict=True)), names[:1])


def written(section):
    """The models of a section of probes.onnxtxt, each with inputs."""
    text = Path(__file__).with_suffix(".onnxtxt").read_text()
    for source in re.findall(rf"^{section} \(.*?^}}", text, re.MULTILINE | re.DOTALL):
        model = judges.build(source, 18, 8)
        random = np.random.default_rng(0)
        feed = {
            entry.name: random.standard_normal(judges.dims_of(entry)).astype(np.float32)
            for entry in model.graph.input
        }
        yield model, feed


def stored(dtype):
    """A model that adds a weight of this element type, all ones, to its input x."""
    weight = numpy_helper.from_array(np.ones(4).astype(helper.tensor_dtype_to_np_dtype(dtype)), "w")
    is_plain = dtype in NUMPY or dtype == onnx.TensorProto.BFLOAT16
    widen = "Cast<to=1>(w)" if is_plain else "DequantizeLinear(w, one)"
    text = f"g (float[4] x) => (float[4] y) <float one = {{1}}> {{ v = {widen}  y = Add(x, v) }}"
    takers = [schema for schema in history("", "Cast") if dtype in schema.inputs[0].dtypes]
    model = judges.build(text, max(takers[0].since, 18), max(first_ir_version(dtype), 8))
    model.graph.initializer.append(weight)
    return model


def _all():
    for model, feed in written("nodes"):
        yield from _from_model(model, feed)
    for name in (*zoo.EXPORTED, "ppocr-cls", "basic-pitch"):
        yield from _from_model(onnx.load(zoo.model(name)), zoo.feeds(name)[0])
    yield from map(_from_node_test, judges.node_tests())


def _is_fair(probe):
    """Runtimes differ on NaN, and models rarely depend on it."""
    if probe is None or probe.op in ("IsInf", "IsNaN"):
        return probe is not None
    return not any(a.dtype.kind == "f" and np.isnan(a).any() for a in probe.arrays.values())


def _is_unusual(probe):
    has_usual_types = all(array.dtype in ("f4", "i8", "?") for array in probe.arrays.values())
    return not has_usual_types, probe.opset > 23 and probe.in_opset(18) is None


def by_operator():
    """For each operator, probes that each show a form which those before it do not."""
    if not CACHE.exists():
        chosen, seen = defaultdict(list), defaultdict(set)
        for probe in sorted(filter(_is_fair, _all()), key=_is_unusual):
            has_room = len(chosen[probe.op]) < MOST_PER_OPERATOR or probe.op == "Cast"
            if has_room and (len(chosen[probe.op]) < 2 or probe.words - seen[probe.op]):
                chosen[probe.op].append(replace(probe))
                seen[probe.op] |= probe.words
        CACHE.write_bytes(pickle.dumps(dict(sorted(chosen.items()))))
    return pickle.loads(CACHE.read_bytes())
