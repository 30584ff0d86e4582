"""The functions and classes that a notebook's author writes, and that the saved files name."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

STEPS = {}  # for each column, the functions that work on it


def on(column):
    def register(function):
        STEPS.setdefault(column, []).append(function)
        return function

    return register


@on("monthly spend")
def log_spend(df):
    return df.assign(**{"monthly spend": np.log1p(df["monthly spend"])})


@on("fee")
def cap_fee(df):
    df = df.copy()
    df["fee_missing"] = df["fee"].isna().astype(int)
    df["fee"] = df["fee"].fillna(50).clip(upper=90)
    return df


@on("age")
def decade(df):
    return df.assign(age=(df["age"] // 10).astype(str) + "0s")


@on("age")
def age_group(df):
    return df.assign(age=pd.cut(df["age"], [0, 30, 45, 60, 120], labels=["a", "b", "c", "d"]))


@on("visits")
def visits_as_text(df):
    return df.assign(visits=df["visits"].astype(str))


@on("member")
def guest(df):
    return df.assign(member=~df["member"])


@on("member")
def member_as_word(df):
    return df.assign(member=df["member"].map({True: "yes", False: "no"}))


@on("member")
def member_as_text(df):
    return df.assign(member=df["member"].astype(str))


@on("verified")
def unverified(df):
    return df.assign(verified=(~df["verified"]).fillna(True).astype(int))


@on("children")
def has_children(df):
    return df.assign(children=(df["children"] > 0).fillna(False).astype(int))


@on("plan")
def plan_months(df):
    return df.assign(plan=df["plan"].map({"month": 1, "One year": 12, "Two year": 24}).fillna(0))


@on("city")
def tidy_city(df):
    return df.assign(city=df["city"].fillna("unknown").str.strip().str.lower())


@on("channel")
def online(df):
    return df.assign(channel=df["channel"].isin(["web", "phone"]).astype(int))


@on("postcode")
def district(df):
    return df.assign(postcode=df["postcode"].str[:2])


@on("postcode")
def district_of_anything(df):
    return df.assign(postcode=df["postcode"].astype(str).str[:2])


@on("store")
def flagship(df):
    return df.assign(store=df["store"].isin(["7", "103"]).astype(int))


@on("store")
def store_number(df):
    return df.assign(store=pd.to_numeric(df["store"]).astype(float))


@on("answer")
def agreed(df):
    return df.assign(answer=(df["answer"] == "True").astype(int))


@on("account")
def shard(df):
    return df.assign(account=df["account"] % 4)


@on("region")
def region_name(df):
    return df.assign(region=df["region"].map({10: "north", 20: "east", 30: "south", 40: "west"}))


@on("colour")
def colour_code(df):
    return df.assign(colour=df["colour"].cat.codes)


@on("grade")
def grade_code(df):
    return df.assign(grade=df["grade"].cat.codes)


@on("grade")
def passed(df):
    return df.assign(grade=(df["grade"] >= "mid").astype(int))


@on("floor")
def floor_number(df):
    return df.assign(floor=df["floor"].astype(float))


@on("band")
def band_as_text(df):
    return df.assign(band=df["band"].astype(str))


@on("joined")
def calendar(df):
    return df.assign(month=df["joined"].dt.month, hour=df["joined"].dt.hour).drop(columns="joined")


@on("joined")
def tenure(df):
    return df.assign(joined=(pd.Timestamp("2025-01-01") - df["joined"]).dt.days)


@on("seen")
def hour_in_tokyo(df):
    return df.assign(seen=df["seen"].dt.tz_convert("Asia/Tokyo").dt.hour)


@on("seen")
def days_unseen(df):
    return df.assign(seen=(pd.Timestamp("2025-01-01", tz="UTC") - df["seen"]) / pd.Timedelta(days=1))


@on("ordered at")
def local_hour(df):
    return df.assign(**{"ordered at": df["ordered at"].dt.hour})


@on("day")
def parsed_month(df):
    return df.assign(day=pd.to_datetime(df["day"]).dt.month)


@on("day")
def sliced_month(df):
    return df.assign(day=df["day"].str[5:7].astype(float))


@on("review")
def review_length(df):
    return df.assign(review=df["review"].str.len().astype(float))


def as_categories(df, columns):
    return df.astype(dict.fromkeys(columns, "category"))


def dense(matrix):
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def squared_error(truth, predicted):
    return predicted - truth, np.ones(len(truth))


class Features(TransformerMixin, BaseEstimator):
    """Like most hand-written transformers, it records nothing of the columns that it was fitted on."""

    def __init__(self, functions=()):
        self.functions = functions

    def fit(self, X, y=None):
        self.fitted_ = True
        return self

    def transform(self, X):
        for function in self.functions:
            X = function(X)
        return X


class Predictor:
    """A plain object around a fitted model, which offers only `predict`."""

    def __init__(self, model):
        self.model = model

    def predict(self, X):
        return self.model.predict(X)


class Classifier(Predictor):
    def __init__(self, model):
        super().__init__(model)
        self.classes_ = model.classes_

    def predict_proba(self, X):
        return self.model.predict_proba(X)
