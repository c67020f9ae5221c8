# Three tasks share one weight vector through a parameter server, never more than two steps apart.
name: logistic
devices:
  hub: {}
  edge: {count: 3}
sources:
  s1: {device: hub}
clients:
  c: {device: edge, workers: {w: logistic}}
models:
  logistic: {task: "logistic:LogisticRegression", config: {features: 64, lr: 0.5}}
groups:
  all: {strategy: parameter_server, members: [w], sync: ssp, staleness: 2}
experiment:
  data: {path: ../digits/digits.csv, raw: true, holdout: 0.2}
  phases:
    - {name: train, type: training, epochs: 20, validation: {every_epochs: 5}, streams: [{source: s1, workers: all}]}
    - {name: test, type: prediction, streams: [{source: s1, workers: all}]}
