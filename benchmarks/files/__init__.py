"""Quantised and optimised files of the kinds that people download, against ONNX Runtime."""
