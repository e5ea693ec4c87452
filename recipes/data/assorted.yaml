# @package _global_
data:
  equation: assorted
  environments: 4000
  trajectories: 4
  held_out_environments: 120
  held_out_trajectories: 4
  window: 15
  symmetries: [shift, flip, negate]
  physics:
    points: 256
    frames: 18
    frame_time: 1
    speed: [0.003, 0.25]
    diffusivity: [1.0e-5, 1.0e-2]
    dispersivity: [1.0e-8, 1.0e-5]
    decay: [0.01, 0.2]
    steepening: [0.003, 0.05]
    substeps: 0
