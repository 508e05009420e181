"""Box post-processing."""
