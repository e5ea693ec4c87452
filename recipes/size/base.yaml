# @package _global_
# Minutes on one GPU.
tokenizer:
  cells: 16
  width: 128
  depth: 3
  train: {steps: 2000, batch: 512, checkpoint_every: 5000, log_every: 100}
shards: {views: 8}
model: {width: 256, depth: 8, heads: 4}
train:
  batch: 16
  packs: [[2, 2, 2], [2, 2, 2], [4, 2], [2, 2, 2], [3, 3], [2, 2, 2], [6], [2, 2, 1, 1]]
  checkpoint_every: 5000
  log_every: 100
