"""What the tests of passes share: random graphs, and checks of a pipeline's numbers."""
