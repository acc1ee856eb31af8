"""What several kinds of kernel share."""
