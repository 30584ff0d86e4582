"""The Votary library."""
