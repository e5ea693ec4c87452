recipe: zebra_gmm
size: smoke
description: 'Continuous Zebra: continuous tokens, predicted one by one as a mixture
  of Gaussians.'
engine: null
output: zebra_gmm/run
seed: 0
data:
  key: null
  axes: null
  per_environment: null
  periodic: null
  stride: 1
  path: null
  validation_path: null
  test_path: null
  equation: advection
  physics:
    points: 16
    frames: 3
    frame_time: 7.194244604
    length: 128
    terms: 5
    highest_mode: 3
    speed: [0, 4]
  shifted:
    faster:
      speed: [4, 4.5]
  environments: 2
  trajectories: 2
  held_out_environments: 2
  held_out_trajectories: 2
  symmetries: [shift, negate]
  window: 10
  seed: 0
tokenizer:
  kind: continuous
  cells: 4
  width: 4
  depth: 1
  code_size: 4
  codes: 2
  codebook: 8
  tolerance: 0.0003
  commitment: 10.0
  train: {steps: 20, seconds: null, batch: 16, accumulation: 1, optimizer: muon, rate: 0.001,
    adam_ratio: 0.1, weight_decay: 0.02, warmup: 0.02, schedule: linear, clip: 1.0,
    precision: auto, compile: false, checkpoint_every: 1000, keep_checkpoints: 2,
    log_every: 5, validations: 2}
shards: {views: 2, megabytes: 64, source: zebra_gmm/shards}
model: {objective: mixture, width: 16, depth: 1, heads: 1, mlp_ratio: 1.0, init: tuned,
  components: 4}
train:
  steps: 6
  seconds: null
  batch: 4
  accumulation: 1
  optimizer: muon
  rate: 0.01
  adam_ratio: 0.3
  weight_decay: 0.02
  warmup: 0.02
  schedule: linear
  clip: 1.0
  precision: fp32
  compile: false
  checkpoint_every: 4
  keep_checkpoints: 2
  log_every: 2
  validations: 2
  packs:
  - [3]
  - [2, 1]
  from_start: 0.7
  activation_checkpointing: false
evaluation: {examples: null, history: 1, trajectories: 9, ensemble_trajectories: 4,
  samples: 4, generated: 0, sweep: false}
hub: {repo: null, private: true, every: null}
wandb: {mode: disabled, project: pdeherd, entity: null}
