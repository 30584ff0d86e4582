"""Votary on a Ray cluster, with the `ray` extra: the app on Ray Serve, and `votary predict` on Ray Data."""
