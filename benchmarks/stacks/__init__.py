"""Networks for images and sequences, described once as a list of layers."""
