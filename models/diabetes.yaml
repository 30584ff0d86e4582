# A regression: how far will diabetes have progressed in a year? The answer is the members' weighted mean.
members:
  linear: diabetes/linear.joblib
  boost: diabetes/boost.joblib
  forest: diabetes/forest.joblib
combiner: {kind: vote, weights: {linear: 2, boost: 1, forest: 1}}
data: {path: diabetes/fit.csv, target: progression}
