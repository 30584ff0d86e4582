# A stack: which of three cultivars is this wine from? The meta-learner is learned from `data`.
members:
  linear: wine/linear.joblib
  bayes: wine/bayes.joblib
  forest: wine/forest.joblib
combiner: {kind: stack}
data: {path: wine/fit.csv, target: cultivar}
