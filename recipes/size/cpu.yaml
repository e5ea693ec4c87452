# @package _global_
# Minutes on two cores.
tokenizer:
  cells: 8
  width: 32
  depth: 1
  train: {steps: 300, batch: 64}
model: {width: 64, depth: 4, heads: 2}
train:
  batch: 4
  # Mostly pairs: one example is the usual case, and attention over a long sequence costs most.
  packs: [[2, 2, 2], [2, 2, 2], [4, 2], [2, 2, 2], [3, 3], [2, 2, 2], [6], [2, 2, 1, 1]]
