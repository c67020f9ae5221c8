# Two tasks find ten clusters among handwritten digits, through a parameter server.
name: kmeans
devices:
  hub: {}
  edge: {count: 2}
sources:
  s: {device: edge}
clients:
  c: {device: edge, workers: {w: kmeans}}
models:
  kmeans: {task: "kmeans:KMeans", config: {clusters: 10}}
groups:
  all: {strategy: parameter_server, members: [w]}
experiment:
  data: ../digits/digits.csv
  batch_size: 100
  phases:
    - name: fit
      type: training
      epochs: 50
      end: {no_improvement: 1}
      streams: &halves [{source: s1, workers: w1}, {source: s2, workers: w2}]
    - {name: measure, type: prediction, streams: *halves}
