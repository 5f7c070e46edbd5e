"""From a model's source to modules that run, with the one state that they work on."""
