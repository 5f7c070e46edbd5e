"""Reads users' files and tables into a model's inputs, and writes its predictions."""
