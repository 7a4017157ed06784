"""Generated inputs, with onnxruntime as the judge of whether they run."""

import numpy as np
import onnx
import pytest
from judges import build, run

import onnxfix
from onnxfix.verify import verdict
from onnxfix.verify.samples import Sampler
from onnxfix.verify.session import HarmError

ML = {"ai.onnx.ml": 3}


@pytest.fixture
def first_candidates(monkeypatch):
    """The first set of inputs for each trial, without the child processes."""
    sets = []

    def keep(original, repaired, _):
        sampler = Sampler(original, repaired)
        sets.extend(next(sampler.candidates(wish)).feeds for wish in sampler.wishes())
        raise HarmError

    monkeypatch.setattr(verdict, "find_trials", keep)

    def generate(model, **keywords):
        onnxfix.fix(model, verify=True, **keywords)
        return sets

    return generate


def with_weight(model, *shape):
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), "w"))
    return model


CHOOSY = {
    "channels": with_weight(
        build("g (float[N,C,H,W] x) => (float[] y) { y = Conv(x, w) }"), 2, 3, 3, 3
    ),
    "long window": with_weight(
        build("g (float[N,1,T] x) => (float[] y) { y = Conv(x, w) }"), 1, 1, 400
    ),
    "flattened image": with_weight(
        build("g (float[N,1,H,W] x) => (float[] y) { f = Flatten(x)  y = MatMul(f, w) }"), 784, 2
    ),
    "equal without saying so": build(
        "g (float[A,B] a, float[C,D] b) => (float[] y) { y = Add(a, b) }"
    ),
    "sum of lengths": build(
        """g (float[1,S] new, float[1,P] old, float[1,T] m) => (float[] y) {
            all = Concat<axis=1>(old, new)  y = Mul(all, m) }"""
    ),
    "small table": with_weight(build("g (int64[N,S] i) => (float[] y) { y = Gather(w, i) }"), 1, 4),
    "known words": build(
        """g (string[N,1] city) => (float[] y) {
            y = ai.onnx.ml.OneHotEncoder<zeros=0>(city) }""",
        domains=ML,
    ),
    "map": build(
        """g (map(string, float) row) => (float[] y) {
            y = ai.onnx.ml.DictVectorizer(row) }""",
        domains=ML,
    ),
}
for name, words in (("known words", "cats_strings"), ("map", "string_vocabulary")):
    CHOOSY[name].graph.node[0].attribute.append(onnx.helper.make_attribute(words, ["oslo", "rome"]))


@pytest.mark.parametrize("name", CHOOSY)
def test_the_first_try_runs(first_candidates, name):
    sets = first_candidates(CHOOSY[name])
    assert [run(CHOOSY[name], feeds)[0].size > 0 for feeds in sets] == [True, True]


@pytest.mark.parametrize("total", ['"past + steps"', "total"])
def test_a_mask_covers_the_past_and_the_new_steps(first_candidates, total):
    model = build(
        f"""g (int64[B,steps] ids, int64[B,{total}] attention_mask, float[B,2,past,8] past_key)
            => (int64[] y) {{ y = Shape(attention_mask) }}"""
    )
    for feeds in first_candidates(model):
        steps, past = feeds["ids"].shape[1], feeds["past_key"].shape[2]
        assert feeds["attention_mask"].shape[1] == past + steps > steps


def test_both_values_of_each_flag(first_candidates):
    model = build(
        """g (bool[1] cached, int64 rate) => (bool[] y) <int64 usual = {16000}> {
            same = Equal(rate, usual)  y = And(same, cached) }"""
    )
    settings = {(feeds["cached"].item(), feeds["rate"].item()) for feeds in first_candidates(model)}
    assert settings == {(True, 16000), (True, 8000), (False, 16000), (False, 8000)}


def test_one_freed_batch_equals_another_axis(first_candidates):
    model = build("g (float[1,7] x) => (float[1,7] y) { y = Relu(x) }")
    assert [len(feeds["x"]) for feeds in first_candidates(model, dynamic_batch=True)] == [2, 7]
