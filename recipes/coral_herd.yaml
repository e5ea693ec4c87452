defaults: [{data: burgers}, {size: cpu}, points/coral, _self_]
description: "A backbone pretrained on CORAL's tokens: forecasts from an example, on any points."

model: {objective: next_frame}

by_size:
  cpu:
    train: {steps: 2000, packs: [[2, 2], [2, 2], [4]]}
    evaluation: {trajectories: 120, ensemble_trajectories: 8, samples: 8, sweep: false}
  base:
    train: {steps: 16000}
