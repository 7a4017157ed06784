"""YOLO11, with and without non-maximum suppression in the graph."""

import numpy as np
import torch
from arrays import rng
from shelf import publish

# PyPI's torchvision has no kernels for a CPU build of torch. Tracing needs only some result of the
# right type, and the graph comes from torchvision's own symbolic function.
library = torch.library.Library("torchvision", "FRAGMENT")
for operator in ("nms", "qnms"):
    library.define(f"{operator}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
library.impl("nms", lambda boxes, scores, threshold: scores.argsort(descending=True), "CPU")

import torchvision
from ultralytics import YOLO

torchvision.ops.boxes._assert_has_ops = lambda: None
torch.manual_seed(0)


def export(name, shapes, **options):
    yolo = YOLO("yolo11n.yaml")
    for module in yolo.model.modules():  # so that the outputs depend on the image
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
        if isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            module.bias.data.fill_(-1.5)
    yolo.model.train()(torch.rand(8, 3, 96, 96))
    yolo.model.eval()
    path = yolo.export(format="onnx", imgsz=96, simplify=False, **options)
    publish(name, path, [{"images": rng.random(shape, np.float32)} for shape in shapes])


export("yolo11n_b1", [(1, 3, 96, 96)] * 2)
export("yolo11n_nms_b1", [(1, 3, 96, 96)] * 2, nms=True)
export("yolo11n_nms_dyn", [(1, 3, 64, 96), (1, 3, 160, 128)], nms=True, dynamic=True)
