"""The first model for a table, which `backpass new table` writes."""
