"""A definition: the pydantic model that validates it, its YAML file, and its error messages."""
