"""Count and TF-IDF vectorisers."""

from typing import Any

import numpy as np

from ensembles.engine.flow import Flow, FlowColumn, Unsupported
from ensembles.engine.importers import takes
from ensembles.engine.importers.column_tools import finite, float_type
from ensembles.engine.step import Step
from ensembles.engine.steps.compose import chain
from ensembles.engine.steps.conversions import as_csr
from ensembles.engine.steps.text import TermCounts, TfIdf, code_points


def _tf_idf_step(fitted: Any, dtype: str) -> Step:
    idf = np.array(getattr(fitted, "idf_", ()), dtype=np.float64)
    return TfIdf(bool(fitted.sublinear_tf), idf, fitted.norm, dtype)


@takes("raw")
def vectoriser(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    for name in ("analyzer", "preprocessor", "tokenizer", "strip_accents"):
        if callable(getattr(fitted, name)):
            raise Unsupported(f"its {name} is a function")
    if fitted.input != "content" or not flow.flat or flow.columns[0].kind != "text":
        raise Unsupported("it is not given one column of text")
    if np.dtype(fitted.dtype).itemsize < 4:
        raise Unsupported("its counts may overflow")
    stop_words = (fitted.analyzer == "word" and fitted.get_stop_words()) or frozenset()
    terms = sorted({*fitted.vocabulary_, *stop_words})
    column = flow.columns[0]
    step: Step = TermCounts(
        column=FlowColumn("text", 1, column.categories, column.origin),
        letters=code_points("".join(terms)),
        edges=np.cumsum([0, *map(len, terms)], dtype=np.int64),
        places=np.array([fitted.vocabulary_.get(term, -1) for term in terms], dtype=np.int32),
        stops=np.array([term in stop_words for term in terms] if stop_words else [], dtype=bool),
        width=len(fitted.vocabulary_),
        analyzer=fitted.analyzer,
        pattern=fitted.token_pattern or "",
        lengths=(int(fitted.ngram_range[0]), int(fitted.ngram_range[1])),
        lowercase=bool(fitted.lowercase),
        accents=fitted.strip_accents or None,
        binary=bool(fitted.binary),
    )
    dtype = float_type(fitted.dtype)
    if hasattr(fitted, "_tfidf"):
        step = chain(step, _tf_idf_step(fitted._tfidf, dtype))
    return step, Flow.numbers(len(fitted.vocabulary_), dtype, csr=True)


@takes("codes", "csr")
def tf_idf(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    steps, sparse = as_csr(flow)
    return chain(finite(flow), *steps, _tf_idf_step(fitted, flow.dtype)), sparse.replace(
        sparse=True, names=None
    )
