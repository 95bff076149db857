"""What the user docs of version 0.1.0 show. Programs were written against it, so it may only grow."""
