defaults: [{data: navier_stokes}, {size: cpu}, points/coral, _self_]
description: "CORAL for dynamics: a neural field's codes, moved by a neural ODE."

head: {kind: ode, width: 256, depth: 2}
finetune: {lora_rank: 8, example_frames: 4}
train: {batch: 32, rate: 0.004, from_start: 0.2}

by_size:
  smoke:
    head: {width: 16}
    train: {batch: 4}
  cpu:
    head: {width: 192}
    data: {window: 6}
    train: {steps: 3000}
    evaluation: {trajectories: 120, ensemble_trajectories: 8, samples: 8, sweep: false}
  base:
    head: {width: 512}
    train: {steps: 10000, batch: 128}
  paper:
    head: {width: 512}
    data: {window: 20}
    train: {steps: 80000, rate: 0.001}
