# @package _global_
data:
  equation: gray_scott
  symmetries: [shift, flip, transpose]
  physics:
    points: 64
    frames: 10
    frame_time: 40
    length: 0.64
    diffusivities: [2.0e-5, 1.0e-5]
    feed: [0.025, 0.045]
    kill: [0.055, 0.062]
    seeds: 4
    substeps: 16
data_by_size:
  smoke:
    data: {environments: 4, trajectories: 3, held_out_environments: 2, held_out_trajectories: 2}
  cpu:
    data: {environments: 100, held_out_environments: 8, held_out_trajectories: 6}
