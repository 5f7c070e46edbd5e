"""Checks of derived gradients, and of a device."""
