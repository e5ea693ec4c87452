# @package _global_
data:
  equation: vorticity
  symmetries: [shift, flip_negated, transpose_negated]
  physics:
    points: 64
    frames: 10
    frame_time: 0.222222222
    viscosity: [0.001, 0.01]
    peak_wavenumber: 5
    solver_points: 128
    substeps: 22
  shifted:
    close: {viscosity: [0.0005, 0.001], solver_points: 256, substeps: 60}
    far: {viscosity: [0.00001, 0.0001], solver_points: 256, substeps: 60}
data_by_size:
  smoke:
    data: {environments: 4, trajectories: 3, held_out_environments: 2, held_out_trajectories: 2}
  cpu:
    data: {environments: 100, held_out_environments: 8, held_out_trajectories: 6}
