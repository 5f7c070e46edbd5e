"""Many runs of one module, trained together."""
