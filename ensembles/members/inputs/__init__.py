"""A member's input columns: finding out what they are, and handing them to the model as in training."""
