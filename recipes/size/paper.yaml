# @package _global_
# The transformer and optimizer of the thesis (table C.2). A row holds six trajectories, in sequences of one to six.
model: {width: 256, depth: 8, heads: 8, mlp_ratio: 4, init: stock}
train:
  steps: 50000 # 100 epochs of 12,000 trajectories
  batch: 4
  packs: [[6], [5, 1], [4, 2], [3, 3], [1, 5], [2, 4], [6]] # about equally many of each length
  optimizer: adamw
  rate: 0.0001
  weight_decay: 0.0001
  schedule: cosine
  warmup: 0
  from_start: 0
  checkpoint_every: 5000
  log_every: 100
tokenizer:
  cells: 16
  width: 256
  depth: 4
  train: {steps: 20000, batch: 256, checkpoint_every: 5000, log_every: 100}
shards: {views: 1}
