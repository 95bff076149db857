"""Ragward behind the interfaces of other tools. Each module needs its own extra."""
