"""Looking changes nothing, and what the context keeps after an edit is what it would derive anew."""

import re

import examples
import pytest
from cases import CASES, FLAGS

import onnxfix
from onnxfix.fixers import RULES, loop
from onnxfix.fixers.context import Context
from onnxfix.fixers.rule import Rule
from onnxfix.graph.index import Index


def knowledge(context):
    facts = [
        (name, context.facts.get(scope, name))
        for scope in context.index.scopes
        for name in sorted(scope.defined)
    ]
    claims = [(claim.name, claim.declared) for claim in context.claims]
    conflicts = [conflict.message for conflict in context.facts.conflicts]
    nodes = [(node.op, node.inputs, node.outputs) for node in context.index.nodes()]
    return re.sub(r"[?!$]\d+", "fresh", repr((facts, claims, conflicts, nodes, context.inputs)))


def watched(rule):
    def find(context):
        index = Index(context.model, context.index.weights)
        assert knowledge(context) == knowledge(Context(index, context.options, {})), rule.name
        before = context.model.SerializeToString()
        faults = list(rule.find(context))
        assert context.model.SerializeToString() == before, rule.name
        return iter(faults)

    return Rule(rule.name, rule.severity, find, rule.repeats, rule.requested)


@pytest.fixture(autouse=True)
def watch_the_rules(monkeypatch):
    monkeypatch.setattr(loop, "RULES", {name: watched(rule) for name, rule in RULES.items()})


@pytest.mark.parametrize("rule", sorted(RULES.keys() - {"external-constant"}))
def test_on_the_examples(rule):
    result = onnxfix.fix(examples.model(rule), **examples.keywords(examples.flags(rule)))
    assert rule in {finding.rule for finding in result.findings}


@pytest.mark.parametrize("name", CASES)
def test_on_the_faulty_cases(name):
    assert onnxfix.fix(CASES[name]()[0], **examples.keywords(FLAGS.get(name, ""))).ok
