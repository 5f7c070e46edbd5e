"""The scripts that a peer's user would write in place of `backpass train`. Each takes MODEL DEVICE OUTPUT DATA..."""
