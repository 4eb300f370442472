"""Trained models as ONNX files that give the whole answer."""
