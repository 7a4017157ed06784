"""Each faulty case becomes its healthy twin."""

import pytest
from cases import CASES, FLAGS, LEAVE_ALONE, NEEDS_INTENT
from examples import keywords
from judges import assert_same, assert_valid, false_claims, run, session, without_annotations
from nesting import nested

import onnxfix

# These are about the header or the model's own inputs, or have no place in a function.
ONLY_IN_THE_GRAPH = {
    *FLAGS,
    *LEAVE_ALONE,
    *("ir3_initializer_not_input", "no_opset_import", "opset_imported_twice"),
    "function_attribute_in_the_wrong_form",
}
PLACED = [(name, "graph") for name in CASES] + [
    (name, place) for name in CASES if name not in ONLY_IN_THE_GRAPH for place in ("if", "function")
]


@pytest.mark.parametrize(("name", "place"), PLACED)
def test_case_matches_its_twin(name, place, capfd):
    faulty, healthy, runs = CASES[name]()
    options = keywords(FLAGS.get(name, ""))
    result = onnxfix.fix(nested(faulty, place), **options)
    assert result.ok, result.findings
    assert_valid(result.model)
    capfd.readouterr()
    optimized = session(result.model, optimize=True, log_level=2)
    for feeds in runs:
        assert_same(optimized.run(None, feeds), run(without_annotations(healthy), feeds), 1e-6)
    if name not in LEAVE_ALONE:
        assert capfd.readouterr().err == "" or place != "graph"
        assert false_claims(result.model, runs) == []
    again = onnxfix.fix(result.model, **options)
    assert (again.status, again.model) == ("clean", result.model)


@pytest.mark.parametrize("name", sorted(LEAVE_ALONE))
def test_traps_are_left_alone(name):
    faulty, _, _ = CASES[name]()
    assert onnxfix.fix(faulty).model.SerializeToString() == faulty.SerializeToString()


@pytest.mark.parametrize("name", sorted(NEEDS_INTENT))
def test_intent_is_not_guessed(name):
    faulty, _, _ = CASES[name]()
    result = onnxfix.fix(faulty)
    before, after = faulty.graph, result.model.graph
    assert (after.node, after.input, after.initializer) == (
        before.node,
        before.input,
        before.initializer,
    )
    if name != "zero_dim_as_dynamic":
        assert any(FLAGS[name] in finding.message for finding in result.findings)


@pytest.mark.parametrize("name", CASES)
def test_healthy_twin_has_no_error(name):
    findings = onnxfix.check(CASES[name]()[1]).findings
    assert [finding for finding in findings if finding.severity == "error"] == []
