defaults: [{data: series}, {size: cpu}, _self_]
description: "TimeFlow: a neural field over time, to fill gaps in irregular series and to forecast them."

head: {kind: timeflow, width: 128, depth: 4}
tokenizer:
  code_size: 64
  field: {basis: fourier, frequency: 24, inner_rate: 1}
finetune: {lora_rank: 8}
train: {batch: 16, rate: 0.006, points: 256}

by_size:
  smoke:
    head: {width: 16, depth: 2}
  cpu:
    head: {width: 96, depth: 3}
    train: {steps: 4000}
    evaluation: {sweep: false}
  base:
    head: {width: 256, depth: 5}
    train: {steps: 20000, batch: 64}
