"""Export of the default method's surrogate as an ONNX model, which restates `FittedStudy.predict`."""
