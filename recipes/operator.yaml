defaults: [{data: combined}, {size: cpu}, _self_]
description: A small learned operator, integrated in substeps, with a code that is fitted to each system. 1D, 2D or 3D.

head: {kind: operator, single_steps: 0.8, starts: 8, fewest_substeps: 4}
finetune: {lora_rank: 8, example_frames: 4}
train: {optimizer: soap, rate: 0.022, adam_ratio: 0.8, weight_decay: 0, schedule: cosine, from_start: 0.5}

by_size:
  smoke:
    head: {width: 4, filters: 2, fluxes: 1, substeps: 1}
    train: {batch: 2}
  cpu:
    train: {steps: 4000, batch: 1}
    evaluation: {trajectories: 120, ensemble_trajectories: 24}
  base:
    head: {width: 24, filters: 6, fluxes: 3, systems: 96}
    train: {steps: 8000, batch: 8}
