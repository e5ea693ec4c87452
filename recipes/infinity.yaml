defaults: [{data: airfoils}, {size: cpu}, points/coral, _self_]
description: "Infinity: the flow round an airfoil, with its lift and drag, from the shape alone."

tokenizer:
  field:
    basis: fourier
    frequency: 3
    inner_rate: 1
    # The axes are x and y, two for the place along the wall, and the distance from it.
    groups:
      - {fields: [distance], axes: [0, 1]}
      - {fields: [nx, ny], axes: [2, 3]}
      - {fields: [vx]}
      - {fields: [vy]}
      - {fields: [p]}
      - {fields: [nut]}
  train: {rate: 0.006, adam_ratio: 0.5}
head: {kind: infinity, width: 128, depth: 3}
finetune: {lora_rank: 8}
train: {batch: 8, rate: 0.004, points: 256}
evaluation: {sweep: false}

by_size:
  smoke:
    head: {width: 16}
  cpu:
    tokenizer: {cells: 1, code_size: 32, depth: 3, train: {steps: 1000, points: 256, compile: false}}
    train: {steps: 4000}
    evaluation: {ensemble_trajectories: 40}
  base:
    tokenizer: {cells: 1, code_size: 64, width: 128, train: {steps: 4000, batch: 32}}
    head: {width: 256}
    train: {steps: 30000, batch: 32, points: 2048}
  paper: # the thesis gives no settings, so these are CORAL's, with its two separate steps
    tokenizer: {width: 256, field: {frequency: 3}, train: {steps: 100000, batch: 32, points: 4096, rate: 0.0001}}
    head: {refine: false}
    train: {batch: 64, rate: 0.001, points: 1}
