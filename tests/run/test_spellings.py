"""Option values as users of other tools type them."""

import pytest

from onnxfix import UsageError
from onnxfix.spellings import parse_dims, parse_shapes, parse_values

IMAGE = ["1", "3", "224", "224"]


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("x=1x3x224x224", {"x": IMAGE}),
        ("x:1x3x224x224", {"x": IMAGE}),
        ("x:1,3,224,224", {"x": IMAGE}),
        ("x:[1, 3, 224, 224]", {"x": IMAGE}),
        ("x=1 3 224 224", {"x": IMAGE}),
        ("1,3,224,224", {"": IMAGE}),
        ("'input:0':1x3x224x224,mask:1x4", {"input:0": IMAGE, "mask": ["1", "4"]}),
        ("in:0:1,3,224,224 in:1:[1,'N']", {"in:0": IMAGE, "in:1": ["1", "N"]}),
        ("a=1,2,b=,c=any", {"a": ["1", "2"], "b": [], "c": None}),
        ("my input=batch size,past + 1", {"my input": ["batch size", "past + 1"]}),
        ("x:-1x3xHxW", {"x": ["-1", "3", "H", "W"]}),
        ("x:1xmax_len", {"x": ["1", "max_len"]}),
        ("a=b=idx1", {"a=b": ["idx1"]}),
        ("x=(2*N,)", {"x": ["2*N"]}),
    ],
)
def test_shapes(text, shapes):
    assert parse_shapes([text]) == shapes


@pytest.mark.parametrize(
    "text", ["x", "x=1.5", "x=1,,3", "x=1x3x", "x=[1,3", "x=1;3", "x=1,224x224", "x=1*3", "x=1 x=2"]
)
def test_what_is_no_shape(text):
    with pytest.raises(UsageError):
        parse_shapes([text])


def test_values():
    assert parse_values(["a=True", "b=[[1, 2.5]]"]) == {"a": True, "b": [[1, 2.5]]}
    for text in ("a=yes", "a=null", 'a={"b": 1}', "a="):
        with pytest.raises(UsageError, match="no number"):
            parse_values([text])


def test_several_dims_in_one_argument():
    assert parse_dims(["T=5,B=2", "Max(1,T)=5"]) == {"T": "5", "B": "2", "Max(1,T)": "5"}
