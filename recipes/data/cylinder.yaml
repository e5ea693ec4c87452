# @package _global_
data:
  equation: cylinder
  environments: 100
  trajectories: 4
  held_out_environments: 10
  held_out_trajectories: 4
  horizon: 40
  physics:
    frames: 60
    frame_time: 0.05
    spin_up: 1
    substeps: 50
    spacing: 0.03
    size: [1.6, 0.41]
    centre_x: [0.2, 0.45]
    centre_y: [0.16, 0.25]
    radius: [0.04, 0.065]
    peak_speed: [0.5, 1.3]
    viscosity: [0.001, 0.001]
data_by_size:
  smoke:
    data:
      environments: 2
      trajectories: 2
      held_out_environments: 1
      held_out_trajectories: 2
      horizon: 4
      physics: {frames: 6, spin_up: 0.2, substeps: 20, spacing: 0.06, viscosity: [0.005, 0.005]}
  cpu:
    data: {environments: 24, held_out_environments: 3}
