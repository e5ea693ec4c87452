# @package _global_
data:
  equation: burgers
  symmetries: [shift, flip_negated]
  physics:
    points: 256
    frames: 25
    frame_time: 0.160642570
    length: 16
    terms: 5
    highest_mode: 3
    beta: [0.001, 5]
    forcing_amplitude: 0.5
    forcing_frequency: 0.4
    substeps: 16
  finer: {points: 512, substeps: 32}
  shifted:
    stronger_forcing: {forcing_amplitude: 1.0, forcing_frequency: 0.8, substeps: 24}
data_by_size:
  cpu:
    shards: {views: 6}
