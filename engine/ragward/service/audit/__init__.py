"""Gives an audit hook its events. A `Rag` without a hook has none of this in its path.

`calls` wraps the methods and records what they show. `commits` wraps the store and records what changes.
"""
