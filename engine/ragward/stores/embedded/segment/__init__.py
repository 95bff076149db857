"""A segment: its file, and a module for each structure with that structure's layout, writer and reader.

`text`, `keys`, `vectors` and `postings` are structures in the file. `filters` is the one that changes, so the
catalog holds it. `structure` says what a structure must provide, and `segment` puts them together.
"""
