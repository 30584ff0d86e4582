"""A user's own code, which the matrix's server imports."""

import pandas as pd


def calendar(rows):
    return pd.DataFrame({"weekday": rows["joined"].dt.day_of_week, "age": rows["age"]})
