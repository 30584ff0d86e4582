"""Input rows and their description: the Schema, the Table, and the readers that decode rows into one."""
