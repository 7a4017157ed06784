"""One export by PyTorch."""

import torch
from shelf import publish


class ByPosition(torch.nn.Module):
    """The exporters pass arguments by position, and take only tensors back."""

    def __init__(self, model, names, field):
        super().__init__()
        self.model, self.names, self.field = model, names, field

    def forward(self, *arguments):
        result = self.model(**dict(zip(self.names, arguments, strict=True)))
        return getattr(result, self.field) if self.field else result


def export(name, model, feeds, field=None, outputs=("output",), **options):
    names, arguments = list(feeds[0]), tuple(map(torch.from_numpy, feeds[0].values()))
    wrapped, path = ByPosition(model, names, field).eval(), f"{name}.onnx"
    torch.onnx.export(
        wrapped,
        arguments,
        path,
        input_names=names,
        output_names=list(outputs),
        verbose=False,
        **options,
    )
    publish(name, path, feeds)
