"""What `votary demo` serves: the example ensembles, and traffic for them."""
