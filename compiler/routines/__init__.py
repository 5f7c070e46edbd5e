"""From a model to the routines that it runs: steps, evaluation, prediction, and those that checks and samplers need."""
