"""The example models and their small data sets, which `backpass new` copies out."""
