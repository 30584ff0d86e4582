# A weighted vote: is a breast tumour benign or malignant? `votary demo` trains the members.
members:
  linear: tumour/linear.joblib
  boost: tumour/boost.joblib
  forest: tumour/forest.joblib
combiner: {kind: vote, weights: {linear: 2, boost: 1, forest: 1}}
data: {path: tumour/fit.csv, target: diagnosis}
