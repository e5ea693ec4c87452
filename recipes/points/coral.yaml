# @package _global_
# CORAL's encoder, for every recipe that has it.
tokenizer:
  kind: coral
  field: {frequency: 5}
  dropout: 0
  train: {rate: 0.001, adam_ratio: 0.5, weight_decay: 0}
tokenizer_by_size:
  smoke:
    tokenizer: {cells: 2, code_size: 8, width: 16, depth: 2, train: {points: 64, batch: 4}}
  cpu:
    tokenizer: {cells: 4, code_size: 24, width: 64, depth: 4, train: {steps: 3000, batch: 8, points: 512}}
  base:
    tokenizer: {cells: 4, code_size: 32, width: 256, depth: 4, train: {steps: 20000, batch: 64, points: 2048, rate: 0.0005}}
  paper:
    tokenizer:
      cells: 1
      code_size: 128
      width: 128
      depth: 4
      field: {frequency: 10, learn_inner_rate: false}
      train: {steps: 800000, batch: 64, optimizer: adamw, rate: 5.0e-6}
  large:
    tokenizer: {cells: 8, code_size: 64, width: 512, depth: 6, train: {batch: 64, points: 4096, rate: 0.0003}}
