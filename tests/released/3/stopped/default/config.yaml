recipe: herd_1d
size: smoke
description: Continuous tokens and a whole frame per pass, in 1D. The most accurate,
  and the fastest.
engine: null
output: default
seed: 0
backbone: null
data:
  key: null
  axes: null
  per_environment: null
  periodic: null
  stride: 1
  inputs: null
  points: null
  series_rows: 168
  path: u.nc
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
tokenizer:
  kind: continuous
  cells: 2
  modal_cells: [8, 4, 2]
  width: 4
  depth: 1
  code_size: 4
  codes: 2
  codebook: 256
  field:
    basis: siren
    frequency: 10.0
    input_frequency: null
    inner_steps: 3
    inner_rate: 0.01
    learn_inner_rate: true
    groups: []
  attention:
    heads: 4
    highest_octave: 4
    bands: [2, 3]
    encode_geometry: true
    local: true
  tolerance: 0.0003
  commitment: 10.0
  kl_weight: 0.0001
  dropout: 0.1
  train: {steps: 2, seconds: null, batch: 16, accumulation: 1, optimizer: muon, rate: 0.001,
    adam_ratio: 0.1, weight_decay: 0.02, warmup: 0.02, schedule: linear, clip: 1.0,
    precision: auto, compile: false, checkpoint_every: 1000, keep_checkpoints: 2,
    log_every: 5, validations: 2, points: null}
shards: {views: 2, megabytes: 64, source: null}
model: {objective: next_frame, width: 16, depth: 1, heads: 1, mlp_ratio: 3.0, init: tuned,
  components: 4, laws: false}
head: {kind: null, width: 64, depth: 3, latents: 64, denoising_steps: 3, least_noise: 0.01,
  refine: true}
finetune: {needs_backbone: false, lora_rank: 0, examples: 1, example_frames: null}
train:
  steps: 4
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
  checkpoint_every: 2
  keep_checkpoints: 2
  log_every: 5
  validations: 2
  points: null
  packs:
  - [3]
  - [2, 1]
  from_start: 0.7
  activation_checkpointing: false
evaluation: {examples: null, history: 1, trajectories: 9, ensemble_trajectories: 4,
  samples: 4, generated: 0, sweep: false}
hub: {repo: null, private: true, every: null}
wandb: {mode: disabled, project: pdeherd, entity: null}
