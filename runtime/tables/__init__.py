"""Tables, as a layer in front of the arrays.

A file becomes a `Table` in `formats`, with `delimited`, `workbook`, `grid` and `layout`, which need the extra `tables`.
`learn` settles an `Encoding` from the first table, and the `Encoder` makes arrays of every table by it. An exported
model embeds `encoder` with all that it imports, so those modules use only NumPy.
"""
