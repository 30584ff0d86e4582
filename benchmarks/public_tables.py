"""Reads the public tables that the reference workloads are trained on, from a folder of the user's.

docs/speed.md says where each table comes from. A file is accepted as its source publishes it.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd

HELP = "docs/speed.md says where to get the tables, and what to name them."
ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week", "native_country"),
    "income",
]


class PublicTable(NamedTuple):
    file: str
    target: str
    shape: tuple[int, int]  # rows and columns, the target included
    separator: str = ","

    def read(self, folder: Path) -> pd.DataFrame:
        """The whole table. Exits if it is missing, or is not the table that the workloads are defined on."""
        path = folder / self.file
        try:
            from_uci = self == ADULT and not path.exists()
            rows = _uci_adult(folder) if from_uci else pd.read_csv(path, sep=self.separator, na_values=" ")
        except FileNotFoundError as error:
            sys.exit(f"{error.filename} does not exist. {HELP}")
        except (OSError, ValueError) as error:
            sys.exit(f"{path} cannot be read as CSV ({error}). {HELP}")
        rows = rows.drop(columns="Unnamed: 0", errors="ignore")  # row numbers, which R writes with no name
        if rows.shape != self.shape or self.target not in rows:
            sys.exit(
                f"{path} should have {self.shape[0]:,} rows and {self.shape[1]} columns, one of them "
                f"{self.target!r}, but has {len(rows):,} rows and the columns {list(rows)}. {HELP}"
            )
        return rows


ADULT = PublicTable("adult.csv.gz", "income", (48_842, 15))
HOUSING = PublicTable("california_housing.csv", "median_house_value", (20_640, 10))
LETTER = PublicTable("letter.csv", "letter", (20_000, 17))
PENDIGITS = PublicTable("pendigits.csv", "class", (10_992, 17))
SMS = PublicTable("sms_spam.csv", "type", (5_574, 2))
BANK = PublicTable("bank.csv", "y", (4_521, 17), ";")
GERMAN = PublicTable("german_credit.csv", "default", (1_000, 21))
TELCO = PublicTable("telco_churn.csv", "Churn", (7_043, 21))
TABLES = {
    "adult": ADULT,
    "bank": BANK,
    "german": GERMAN,
    "housing": HOUSING,
    "letter": LETTER,
    "pendigits": PENDIGITS,
    "sms": SMS,
    "telco": TELCO,
}


def _uci_adult(folder: Path) -> pd.DataFrame:
    """UCI's training and test files, joined. They have no header, and a test label ends in a full stop."""
    rows = pd.concat(
        (
            pd.read_csv(folder / file, names=ADULT_COLUMNS, skipinitialspace=True, na_values="?", comment="|")
            for file in ("adult.data", "adult.test")
        ),
        ignore_index=True,
    )
    return rows.assign(income=rows["income"].str.removesuffix("."))
