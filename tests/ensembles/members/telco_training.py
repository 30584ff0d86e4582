"""Five notebooks' worth of churn models, each saved its own way. Run as a script: `telco_training.py CSV`."""

import pickle
import sys
from pathlib import Path

import joblib
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin


class Charges(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        total = pd.to_numeric(X["TotalCharges"], errors="coerce").fillna(0)
        X = X.replace({"No internet service": "No", "No phone service": "No"})
        return X.assign(TotalCharges=total, PerMonth=total / (X["tenure"] + 1))


def train(file):
    from lightgbm import LGBMClassifier
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import LabelEncoder, OneHotEncoder, StandardScaler
    from xgboost import XGBClassifier

    table = pd.read_csv(file)
    raw, y = table.drop(columns=["customerID", "Churn"]), table["Churn"]
    X = raw.assign(TotalCharges=pd.to_numeric(raw["TotalCharges"], errors="coerce"))
    numbers = ["tenure", "MonthlyCharges", "TotalCharges"]
    words = [name for name in X if name not in (*numbers, "SeniorCitizen")]
    fit, answers = slice(3000), {}

    def notebook(name, model, rows, target=y):
        answers[name] = model.fit(rows[fit], target[fit]).predict_proba(rows)[:, 1]
        return model

    # TotalCharges has gaps, which a logistic model cannot take.
    dummies = pd.get_dummies(X.drop(columns="TotalCharges"), drop_first=True)
    scaler = StandardScaler().fit(dummies[numbers[:2]][fit])
    dummies[numbers[:2]] = scaler.transform(dummies[numbers[:2]])
    Path("logistic.pkl").write_bytes(
        pickle.dumps(notebook("logistic", LogisticRegression(max_iter=500), dummies))
    )
    Path("scaler.pkl").write_bytes(pickle.dumps(scaler))

    columns = make_column_transformer((SimpleImputer(), numbers), (OneHotEncoder(), words))
    forest = make_pipeline(columns, RandomForestClassifier(10, random_state=0))
    search = notebook("search", GridSearchCV(forest, {"randomforestclassifier__max_depth": [3, 6]}, cv=2), X)
    joblib.dump({"model": search, "accuracy": search.best_score_}, "search.joblib")

    encoders, target = {name: LabelEncoder().fit(X[name]) for name in words}, LabelEncoder().fit(y)
    encoded = X.assign(**{name: encoders[name].transform(X[name]) for name in words})
    notebook("xgboost", XGBClassifier(n_estimators=20, n_jobs=1), encoded, target.transform(y)).save_model(
        "xgboost.json"
    )
    joblib.dump(encoders, "encoders.joblib")
    joblib.dump(target, "target.joblib")

    light = LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1)
    joblib.dump(notebook("lightgbm", light, X.astype(dict.fromkeys(words, "category"))), "lightgbm.joblib")

    columns = make_column_transformer((StandardScaler(), [*numbers, "PerMonth"]), (OneHotEncoder(), words))
    own = make_pipeline(Charges(), columns, GradientBoostingClassifier(n_estimators=20, random_state=0))
    joblib.dump(notebook("own", own, raw), "own.joblib")
    table[3000:5000].to_csv("held_out.csv", index=False)
    pd.DataFrame(answers).to_csv("answers.csv", index=False)


if __name__ == "__main__":
    train(sys.argv[1])
