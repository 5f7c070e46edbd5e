"""Data whose rows are windows on one long sequence: `text` files, and time `series` in a table."""
