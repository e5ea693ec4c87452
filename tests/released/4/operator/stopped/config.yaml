config_version: 1
recipe: operator
size: smoke
description: A small learned operator, integrated in substeps, with a code that is
  fitted to each system. 1D, 2D or 3D.
engine: null
output: operator/stopped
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
tokenizer: {kind: null}
head: {kind: operator, width: 4, filters: 2, fluxes: 1, code_size: 3, systems: 32,
  substeps: 1, rollout: 3}
finetune: {needs_backbone: false, lora_rank: 8, examples: 1, example_frames: 4}
train: {steps: 4, seconds: null, epochs: null, batch: 2, accumulation: 1, optimizer: muon,
  rate: 0.04, adam_ratio: 0.5, weight_decay: 0.0, warmup: 0.02, schedule: cosine,
  clip: 1.0, precision: fp32, compile: false, checkpoint_every: 2, keep_checkpoints: 2,
  log_every: 5, validations: 2, from_start: 0.3}
evaluation: {examples: null, history: 1, steps: null, trajectories: 9, ensemble_trajectories: 4,
  samples: 4, sweep: false}
hub: {repo: null, private: true}
wandb: {mode: disabled, project: pdeherd, entity: null}
