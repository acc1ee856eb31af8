"""From a plan to a Program; machine code and its cache."""
