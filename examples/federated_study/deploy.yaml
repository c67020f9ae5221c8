# Fifty participants learn handwritten digits together, though each has seen only two or three of the ten.
name: study

devices:
  box: {}
sources:
  s: {device: box}
clients:
  c: {device: box, workers: {w1: net, w2: net}}   # they take turns to run the participants

models:
  net:
    type: classification
    layers: [64, 32, 10]
    optimizer: {type: sgd, lr: 0.1}

groups:
  fed:
    strategy: fedavg
    members: [w1, w2]
    participants: 50
    fraction: 0.2
    local_epochs: 2
    aggregate: mean

experiment:
  data: {path: ../digits/digits.csv, holdout: 0.2}
  batch_size: 10
  seed: 0
  phases:
    - name: train
      type: training
      rounds: 60
      split: {shards: 2}
      validation: {every_rounds: 2}
      streams: [{source: s, workers: fed}]
    - {name: test, type: prediction, streams: [{source: s, workers: fed}]}
