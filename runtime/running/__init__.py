"""What a model in Python does beyond a generated file: it recovers, samples, and serves threads and small calls."""
