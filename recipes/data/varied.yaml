# @package _global_
data:
  equation: varied
  environments: 8000
  trajectories: 4
  held_out_environments: 240
  held_out_trajectories: 2
  symmetries: [shift, flip, negate]
  physics:
    points: 256
    frames: 16
    frame_time: 1
    speed: [0.003, 0.05]
    steepening: [0.003, 0.03]
    diffusivity: [1.0e-5, 2.0e-3]
    dispersivity: [3.0e-7, 2.0e-5]
    reaction: [0.03, 0.5]
    forcing: [0.01, 0.15]
    noise: [3.0e-4, 3.0e-2]
    slowing: [0.03, 1]
    walls: false
    substeps: 20
