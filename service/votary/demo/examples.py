"""The example ensembles, trained from the data sets that come with scikit-learn.

`build_examples` only ever adds files. Whatever is in the folder stays as it is, and an example whose name
the user has taken is left out. scikit-learn is imported only when something has to be trained.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CREDIT_FILE = "CREDIT.txt"
SEED = 0


@dataclass(frozen=True)
class Example:
    name: str
    about: str
    dataset: str
    target: str
    models: tuple[str, ...]
    credit: str
    train_share: float = 0.5
    fit_share: float = 0.6  # of the rows that are left after training

    @property
    def files(self) -> list[str]:
        return [CREDIT_FILE, "fit.csv", "test.csv", *(f"{model}.joblib" for model in self.models)]

    @property
    def definition(self) -> str:
        # A wheel carries the definitions inside the package; a checkout has them in models/.
        package = Path(__file__).parent
        folder = package / "models" if (package / "models").is_dir() else package.parents[2] / "models"
        return (folder / f"{self.name}.yaml").read_text(encoding="utf-8")


EXAMPLES = (
    Example(
        "tumour",
        "a weighted vote",
        "breast_cancer",
        "diagnosis",
        ("linear", "boost", "forest", "spare"),  # `spare` is no member: it is there to be swapped in
        "Breast Cancer Wisconsin (Diagnostic), by W. H. Wolberg, W. N. Street and O. L. Mangasarian, "
        "from the UCI Machine Learning Repository",
    ),
    Example(
        "wine",
        "a stack",
        "wine",
        "cultivar",
        ("linear", "bayes", "forest"),
        "Wine recognition data, by M. Forina and others, from the UCI Machine Learning Repository",
    ),
    Example(
        "digits",
        "a cascade",
        "digits",
        "digit",
        ("linear", "network", "forest"),
        "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak, "
        "from the UCI Machine Learning Repository",
        train_share=0.3,  # leaves enough test rows for an experiment to reach a verdict
        fit_share=0.3,
    ),
    Example(
        "diabetes",
        "a regression",
        "diabetes",
        "progression",
        ("linear", "boost", "forest"),
        'Diabetes data, from "Least Angle Regression" (2004), by B. Efron, T. Hastie, I. Johnstone and '
        "R. Tibshirani",
    ),
)


def build_examples(folder: Path, progress: Callable[[str], object] = lambda _: None) -> list[Example]:
    """Add whatever the examples lack to `folder`, and return those that are now there."""
    built = []
    for example in EXAMPLES:
        definition, subfolder = folder / f"{example.name}.yaml", folder / example.name
        if _is_taken(definition, subfolder):
            progress(f"Leaving out the example {example.name}: {folder} has files of yours by that name")
            continue
        if missing := [file for file in example.files if not (subfolder / file).exists()]:
            progress(f"Training {example.name}, {example.about}")
            subfolder.mkdir(parents=True, exist_ok=True)
            _train(example, subfolder, missing)
        # The definition comes last, so that a server that watches the folder never sees it without members.
        if not definition.exists():
            _write_atomically(definition, example.definition.encode())
        built.append(example)
    return built


def _is_taken(definition: Path, subfolder: Path) -> bool:
    """Whether files of the user's have the example's name. The credit file marks a folder as the demo's."""
    if definition.with_suffix(".yml").exists() or subfolder.is_file():
        return True
    if definition.exists() and f"{subfolder.name}/fit.csv".encode() not in definition.read_bytes():
        return not (subfolder / CREDIT_FILE).exists()
    return any(subfolder.glob("[!.]*")) and not (subfolder / CREDIT_FILE).exists()


def _write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole or not at all, so that an interrupted demo can simply be run again."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def _train(example: Example, subfolder: Path, missing: list[str]) -> None:
    import io

    import joblib

    train, fit, test = split(example)
    texts = {
        CREDIT_FILE: f"{example.credit}, as bundled with scikit-learn.\n"
        "No member was trained on the rows of fit.csv or test.csv.\n",
        "fit.csv": fit.to_csv(index=False),
        "test.csv": test.to_csv(index=False),
    }
    models = _regressors() if example.name == "diabetes" else _classifiers()
    for file in missing:
        if file in texts:
            _write_atomically(subfolder / file, texts[file].encode())
        else:
            model = models[Path(file).stem].fit(train.drop(columns=example.target), train[example.target])
            joblib.dump(model, saved := io.BytesIO())
            _write_atomically(subfolder / file, saved.getvalue())


def split(example: Example) -> tuple[Any, Any, Any]:
    """Rows to train the members on, to fit and score the ensemble on, and to try it with."""
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    regression = example.name == "diabetes"
    load = getattr(datasets, f"load_{example.dataset}")
    bunch = load(as_frame=True, scaled=False) if regression else load(as_frame=True)
    labels = bunch.target if regression else bunch.target_names[bunch.target]
    frame = bunch.data.assign(**{example.target: labels})

    def cut(rows: Any, share: float) -> Any:
        strata = None if regression else rows[example.target]
        return train_test_split(rows, train_size=share, stratify=strata, random_state=SEED)

    train, rest = cut(frame, example.train_share)
    fit, test = cut(rest, example.fit_share)
    return train, fit, test


def _classifiers() -> dict[str, Any]:
    from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.naive_bayes import GaussianNB
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPClassifier((64,), learning_rate_init=0.01, random_state=SEED)
    return {
        "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "network": make_pipeline(StandardScaler(), network),
        "bayes": GaussianNB(),
        "boost": HistGradientBoostingClassifier(max_iter=60, random_state=SEED),
        "forest": RandomForestClassifier(100, random_state=SEED),
        "spare": ExtraTreesClassifier(100, random_state=SEED),
    }


def _regressors() -> dict[str, Any]:
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return {
        "linear": make_pipeline(StandardScaler(), Ridge()),
        "boost": GradientBoostingRegressor(max_depth=2, learning_rate=0.05, random_state=SEED),
        "forest": RandomForestRegressor(100, min_samples_leaf=5, random_state=SEED),
    }
