"""How large a model may be. Each is checked before the work that it bounds."""

SOURCE_CHARACTERS = 100_000
NESTED_BRACKETS = 100
UNROLLED_EXPRESSIONS = 500_000
CONSTANT_ELEMENTS = 2**22
TENSOR_ELEMENTS = 2**30
RANK = 8
EINSUM_OPERANDS = 32
EINSUM_LETTERS = 50
# Kernels hold an index in a float32, which counts exactly up to here.
INDEXED_LENGTH = 2**24
# Each `grad` and each stage walks all that its value was computed from.
DIFFERENTIATED_OPERATIONS = 2_000_000
# What the passes may build before simplifying: so many operations, and more for each one that the model has.
DERIVED_OPERATIONS = 300_000
DERIVED_PER_OPERATION = 20


def allowance(lenient: bool) -> int:
    """A factor for the limits on derivation. A saved model has been compiled once, however long that took."""
    return 20 if lenient else 1
