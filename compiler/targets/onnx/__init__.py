"""Writes a model's prediction as an ONNX graph. It needs the extra `onnx`, so nothing else imports it early."""
