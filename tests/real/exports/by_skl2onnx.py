"""scikit-learn pipelines, with strings, maps and the operators of ai.onnx.ml."""

import numpy as np
import pandas as pd
from arrays import floats, rng
from shelf import publish
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

ROWS = (2, 5)
labels = rng.integers(0, 3, 60)


def table(rows):
    return {
        "age": floats(rows),
        "fare": floats(rows),
        "city": rng.choice(["oslo", "rome", "lima"], rows),
    }


def texts(rows):
    return np.array([" ".join(rng.choice(["red", "green", "blue", "cat"], 5)) for _ in range(rows)])


frame = pd.DataFrame(table(60)).astype({"city": object})
numbers = make_pipeline(SimpleImputer(), StandardScaler())
columns = make_column_transformer((numbers, ["age", "fare"]), (OneHotEncoder(), ["city"]))
forest = make_pipeline(columns, RandomForestClassifier(5, random_state=0)).fit(frame, labels)
feeds = [{key: column[:, None] for key, column in table(rows).items()} for rows in ROWS]
publish("skl_columns_forest", to_onnx(forest, frame[:1]), feeds)

topics = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts(60), labels)
options = {id(topics[0]): {"locale": "C"}, id(topics[1]): {"zipmap": False}}
model = to_onnx(topics, initial_types=[("text", StringTensorType([None, 1]))], options=options)
publish("skl_tfidf_logreg", model, [{"text": texts(rows)[:, None]} for rows in ROWS])

points = floats(60, 6)
neighbours = make_pipeline(PCA(4), KNeighborsRegressor(3)).fit(points, floats(60, 2))
publish("skl_pca_knn", to_onnx(neighbours, points[:1]), [{"X": floats(rows, 6)} for rows in ROWS])
