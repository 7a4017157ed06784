"""One node in the form and with the meaning of a given opset."""
