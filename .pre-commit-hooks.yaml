- id: onnxfix
  name: onnxfix
  description: Report faults in ONNX models.
  entry: onnxfix --check
  language: python
  files: (?i)\.onnx$
  require_serial: true
- id: onnxfix-repair
  name: onnxfix (repair)
  description: Repair ONNX models in place.
  entry: onnxfix --in-place
  language: python
  files: (?i)\.onnx$
  require_serial: true
