"""The passage benchmark: does the answer come first, on long manuals?"""
