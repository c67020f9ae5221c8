# SCAFFOLD over 20 participants, each of which holds about two of the ten digits.
name: scaffold
devices:
  box: {}
sources:
  s: {device: box}
clients:
  c: {device: box, workers: {w1: mlp, w2: mlp}}
models:
  mlp: {type: classification, layers: [64, 32, 10], optimizer: {type: sgd, lr: 0.05}, task: "scaffold:Participant"}
groups:
  fed: {strategy: fedavg, members: [w1, w2], participants: 20, fraction: 0.25, aggregate: "scaffold:Server"}
experiment:
  data: {path: ../digits/digits.csv, holdout: 0.2}
  batch_size: 10
  phases:
    - name: train
      type: training
      rounds: 60
      split: {shards: 2}
      validation: {every_rounds: 10}
      streams: [{source: s, workers: fed}]
