# @package _global_
# AROMA's encoder, for every recipe that has it.
tokenizer:
  kind: aroma
  train: {rate: 0.01, adam_ratio: 0.3}
tokenizer_by_size:
  smoke:
    tokenizer: {cells: 4, code_size: 4, width: 16, depth: 1, train: {points: 64, batch: 4}}
  cpu:
    tokenizer:
      cells: 32
      code_size: 8
      width: 64
      depth: 2
      attention: {bands: [2]}
      train: {steps: 3000, batch: 8, points: 512}
  base:
    tokenizer: {cells: 64, code_size: 16, width: 128, depth: 2, train: {steps: 15000, batch: 64, points: 2048}}
  paper:
    tokenizer:
      cells: 32
      code_size: 16
      width: 128
      depth: 2
      attention: {local: false}
      train: {steps: 400000, batch: 64, optimizer: adamw, rate: 0.001, schedule: cosine}
  large:
    tokenizer: {cells: 256, code_size: 16, train: {batch: 64, points: 4096}}
