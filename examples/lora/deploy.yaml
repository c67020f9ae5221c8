# Two devices fine-tune a pretrained transformer with LoRA, from raw text. Run `python docstrings.py` first.
name: lora
requirements: [transformers, peft]
devices: {hub: {}, edge: {count: 2}}
sources: {s1: {device: hub}}
clients: {c: {device: edge, workers: {w: topics}}}

models:
  topics:
    type: classification
    files: [hf://sentence-transformers/all-MiniLM-L6-v2]
    factory: topics:Classifier
    args: {rank: 8}
    task: topics:Sentences
    optimizer:
      type: AdamW
      lr: 0.002
      param_groups: [{params: "classifier.*", lr: 0.01}]

groups:
  fed: {strategy: fedavg, members: w, local_epochs: 1}

experiment:
  data: {path: docstrings.txt, raw: true, holdout: 0.2}
  batch_size: 16
  phases:
    - {name: train, type: training, rounds: 3, streams: [{source: s1, workers: fed}]}
    - {name: test, type: prediction, streams: [{source: s1, workers: fed}]}
