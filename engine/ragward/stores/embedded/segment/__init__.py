"""A segment: its file, and a module for each component with that component's layout, writer and reader.

`text`, `keys`, `vectors` and `postings` are components in the file. `filters` is the one that changes, so the
catalog holds it. `component` says what a component must provide, and `segment` puts them together.
"""
