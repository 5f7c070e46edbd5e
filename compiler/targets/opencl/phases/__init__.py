"""What a routine computes, as loops that any device could run: fusion, expressions and layouts."""
