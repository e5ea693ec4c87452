config_version: 1
recipe: herd_2d
size: smoke
description: A learned operator under a backbone that predicts a frame per pass, in
  2D or 3D.
engine: null
output: stopped
seed: 0
backbone: null
plugins: []
data:
  key: null
  axes: null
  per_environment: null
  periodic: null
  stride: 1
  inputs: null
  points: null
  parameters: null
  series_rows: 168
  options: {}
  path: p.nc
  validation_path: null
  test_path: null
  equation: null
  physics: {}
  shifted: {}
  environments: 12
  trajectories: 4
  held_out_environments: 3
  held_out_trajectories: 3
  symmetries: []
  vectors: null
  window: 10
  horizon: null
  observed: 1.0
  first_frame: 0
  ends_only: false
  train_rows: null
  test_rows: null
  finer: {}
  seed: 0
  label: null
mixture:
  datasets: []
  held_out: []
operator:
  width: 4
  filters: 2
  fluxes: 1
  code_size: 3
  systems: 4
  substeps: 1
  fewest_substeps: 4
  rollout: 3
  single_steps: 0.8
  starts: 8
  enabled: true
  sharded_points: null
  backbone_share: 1.0
  train: {steps: 20, seconds: null, batch: 2, accumulation: 1, optimizer: soap, rate: 0.022,
    adam_ratio: 0.8, weight_decay: 0.0, warmup: 0.02, schedule: cosine, clip: 1.0,
    precision: auto, compile: false, checkpoint_every: 1000, keep_checkpoints: 2,
    log_every: 5, validations: 2, from_start: 0.5}
tokenizer:
  kind: continuous
  train: {steps: 20, seconds: null, epochs: 1000.0, batch: 16, accumulation: 1, optimizer: muon,
    rate: 0.001, adam_ratio: 0.1, weight_decay: 0.02, warmup: 0.02, schedule: linear,
    clip: 1.0, precision: fp32, compile: false, checkpoint_every: 1000, keep_checkpoints: 2,
    log_every: 5, validations: 2}
  cells: 4
  width: 4
  depth: 1
  code_size: 4
  tolerance: 0.0003
shards: {megabytes: 64.0, source: null}
model: {objective: next_frame, width: 16, depth: 1, heads: 1, mlp_ratio: 1.0, init: tuned,
  laws: false}
head: {kind: null}
finetune: {needs_backbone: false, lora_rank: 0, examples: 1, example_frames: null}
train:
  steps: 4
  seconds: null
  epochs: null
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
  checkpoint_every: 2
  keep_checkpoints: 2
  log_every: 5
  validations: 2
  packs:
  - [3]
  - [2, 1]
  from_start: 0.7
  activation_checkpointing: false
evaluation: {examples: null, history: 1, steps: null, trajectories: 2, ensemble_trajectories: 2,
  samples: 4, sweep: false}
hub: {repo: null, private: true}
wandb: {mode: disabled, project: pdeherd, entity: null}
