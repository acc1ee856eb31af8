"""A file or a folder for each kind of kernel, or for a few that share their code.

A folder's `__init__.py` declares the kinds and lowers ops to them. Its other files are imported
only by `launches`, so that planning loads no code generator.
"""
