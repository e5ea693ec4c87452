# @package _global_
data:
  equation: navier_stokes
  environments: 64
  trajectories: 4
  held_out_environments: 8
  held_out_trajectories: 4
  horizon: 20
  finer: {points: 128}
  physics:
    points: 64
    frames: 40
    frame_time: 1
    viscosity: [0.001, 0.001]
    forcing: [0.1, 0.1]
    spin_up_frames: 28
    solver_points: 64
    substeps: 14
data_by_size:
  smoke:
    data:
      environments: 2
      trajectories: 3
      held_out_environments: 2
      held_out_trajectories: 2
      horizon: 4
      finer: {points: 32}
      physics: {points: 16, solver_points: 16, frames: 6, substeps: 4}
