"""Names that the compiler gives to values of its own, and that the runtime looks up."""

#: A mean that a stage with `l1` or `l2` evaluates beside its loss.
WITHOUT_PENALTIES = "loss/without_penalties"

# The inputs and outputs of the models that sample an energy, beside its units. No unit's name has a space.
ROUNDS, BETA, BETA_STEP = "rounds left", "first beta", "beta step"
LOG_WEIGHT, FREE_ENERGY = "log weight", "free energy"
MEAN, CENTRE = "{} mean", "{} centre"
# Short launches keep Ctrl-C quick, and a display's watchdog quiet.
ROUNDS_AT_ONCE = 25
