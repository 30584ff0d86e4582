# A cascade: which digit is in this 8 by 8 image? A row stops at the first member that is sure enough.
members:
  linear: digits/linear.joblib
  network: digits/network.joblib
  forest: digits/forest.joblib
combiner:
  kind: cascade
  pool: true
  stages:
    - {member: linear, threshold: 0.95}
    - {member: network, threshold: 0.8}
    - {member: forest}
data: {path: digits/fit.csv, target: digit}
