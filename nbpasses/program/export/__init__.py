"""From Programs to a folder with a shared library that runs them without Python."""
