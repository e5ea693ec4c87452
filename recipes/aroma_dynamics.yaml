defaults: [{data: navier_stokes}, {size: cpu}, points/aroma, _self_]
description: "AROMA: local tokens of any points, moved by a diffusion transformer."

head: {kind: diffusion, width: 128, depth: 4}
finetune: {lora_rank: 8, example_frames: 4}
train: {batch: 16, rate: 0.006, from_start: 0.2}

by_size:
  smoke:
    head: {width: 16, depth: 1}
    train: {batch: 4}
  cpu:
    head: {width: 64}
    train: {steps: 4000}
    evaluation: {trajectories: 120, ensemble_trajectories: 8, samples: 8, sweep: false}
  base:
    train: {steps: 20000, batch: 128}
  paper:
    train: {steps: 160000, batch: 64, rate: 0.001}
