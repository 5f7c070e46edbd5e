"""The first models for users' own data, which `backpass new` writes."""
