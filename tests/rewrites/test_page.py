import make_rewrites


def test_the_page_of_rewrites_is_current():
    """What ONNX defines depends on its version, and comes last."""
    written, rendered = make_rewrites.PAGE.read_text(), make_rewrites.render()
    assert written.split("## Defined")[0] == rendered.split("## Defined")[0], "run `make docs`"
