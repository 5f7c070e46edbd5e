"""The data of the examples: public sets, and small made-up ones."""
