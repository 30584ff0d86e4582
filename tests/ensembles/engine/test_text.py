"""Vectorisers against scikit-learn. Every term has a weight of its own, so any miscount shows."""

import re
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeRegressor

from ensembles.members import member_of
from tests.ensembles.engine.parity import assert_compiles

PARTS = [
    *("the", "of", "and", "a", "I", "it's", "no", "good", "bad", "Good", "e-mail", "snake_case"),
    *("3.14", "007", "x", "y", "£5", "½", "²²", "...", "!"),
    *("café", "cafe\u0301", "CAFÉ", "Straße", "İstanbul", "ΟΔΟΣ", "東京", "ﬁn", "😀😀", "𝒳𝒴", "नमस्ते", "\0"),
]
GAPS = [" ", " ", " ", "", "  ", "\t", "\n", ", ", "\u00a0", " \r\n"]


def documents(count, seed):
    rng = np.random.default_rng(seed)
    made = [
        "".join(
            PARTS[rng.integers(len(PARTS))] + GAPS[rng.integers(len(GAPS))] for _ in range(rng.integers(12))
        )
        for _ in range(count)
    ]
    return pd.DataFrame(
        {"text": [*(text.rstrip() for text in made), "", " ", "a", "good " * 300, " ".join(made)]}
    )


def pipeline(vectoriser, model=None):
    x = documents(150, 0)
    columns = make_column_transformer((vectoriser, "text"), sparse_threshold=1)
    return make_pipeline(columns, model or Ridge(0.01)).fit(x, np.random.default_rng(0).normal(size=len(x)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": False, "binary": True},
        {"ngram_range": (1, 3), "min_df": 2},
        {"ngram_range": (2, 2), "stop_words": "english"},
        {"ngram_range": (1, 2), "stop_words": ["good", "bad"], "token_pattern": r"(?u)\b\w+\b"},
        {"strip_accents": "ascii"},
        {"strip_accents": "unicode", "max_features": 9},
        {"token_pattern": r"\S+", "ngram_range": (1, 2), "stop_words": ["the"]},
        {"token_pattern": r"([a-z]*)[ ,]", "ngram_range": (1, 2)},
        {"token_pattern": r"[^,]+", "ngram_range": (1, 2)},
        {
            "vocabulary": ["no", "the", "good bad", "Never", "good"],
            "ngram_range": (1, 2),
            "stop_words": ["the"],
        },
        {"analyzer": "char", "ngram_range": (1, 3)},
        {"analyzer": "char", "ngram_range": (4, 4), "strip_accents": "unicode"},
        {"analyzer": "char_wb", "ngram_range": (2, 5)},
        {"analyzer": "char_wb", "ngram_range": (5, 6)},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Upper case characters")
def test_counts_agree(options):
    assert_compiles(pipeline(CountVectorizer(**options)), documents(40, 1))


@pytest.mark.parametrize(
    "vectoriser",
    [
        TfidfVectorizer(),
        TfidfVectorizer(sublinear_tf=True, norm="l1"),
        TfidfVectorizer(use_idf=False, norm=None, binary=True),
        TfidfVectorizer(dtype=np.float32, sublinear_tf=True, smooth_idf=False),
        make_pipeline(CountVectorizer(), TfidfTransformer()),
        make_union(TfidfVectorizer(), TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3))),
    ],
    ids=lambda vectoriser: " ".join(str(vectoriser).split())[:70],
)
def test_weights_agree_closely_enough_for_a_tree(vectoriser):
    assert_compiles(pipeline(vectoriser, DecisionTreeRegressor(random_state=0)), documents(150, 0))


def test_every_character_is_part_of_a_word_exactly_where_the_pattern_says():
    characters = [chr(code) for code in range(sys.maxunicode + 1)]
    model = pipeline(CountVectorizer(lowercase=False, vocabulary=["no"]))
    # "no" is found once for each character that ends a word, and never after one that goes on with it.
    letters, others = (
        "".join(f"no{c} " for c in characters if bool(re.match(r"\w", c)) == w) for w in (True, False)
    )
    assert_compiles(model, pd.DataFrame({"text": [letters, others]}, dtype=object))


def test_a_tokenizer_of_the_users_runs_natively_and_says_so():
    assert (
        "its tokenizer is a function"
        in member_of("model", pipeline(CountVectorizer(tokenizer=str.split, token_pattern=None))).why
    )
