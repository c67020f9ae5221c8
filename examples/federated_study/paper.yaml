# The 2NN of McMahan et al. (2017) on Fashion-MNIST. `python fashion.py` makes the two data files.
name: paper

devices:
  box: {}
sources:
  s: {device: box}
clients:
  c: {device: box, workers: {w1: net, w2: net}}   # one worker for each core

models:
  net:
    type: nn
    layers: [784, 200, 200, 10]
    loss: cross_entropy
    optimizer: {type: sgd, lr: 0.1}

groups:
  fed: {strategy: fedavg, members: [w1, w2], participants: 100, fraction: 0.1, local_epochs: 1}

experiment:
  data: train.npz
  batch_size: 10
  seed: 0
  phases:
    - name: train
      type: training
      rounds: 100
      split: {shards: 2}
      validation: {every_rounds: 5}
      validation_data: test.npz
      streams: [{source: s, workers: fed}]
    - {name: test, type: prediction, data: test.npz, streams: [{source: s, workers: fed}]}
