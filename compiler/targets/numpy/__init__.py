"""Routines to readable NumPy."""
