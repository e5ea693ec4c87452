# @package _global_
data:
  equation: shallow_water
  environments: 16
  trajectories: 4
  held_out_environments: 2
  held_out_trajectories: 4
  horizon: 20
  physics:
    latitudes: 64
    frames: 40
    frame_time: 1
    spin_up_frames: [160, 280]
    substeps: 4
    jet_speed: [60, 80]
    bump_height: 120
    hyperviscosity: 1.0e-7
data_by_size:
  smoke:
    data:
      environments: 2
      trajectories: 2
      held_out_environments: 1
      held_out_trajectories: 2
      horizon: 4
      physics: {latitudes: 16, frames: 6, spin_up_frames: [0, 4], substeps: 2}
