"""Every threshold that trades time, memory or planning effort, each with its reason."""
