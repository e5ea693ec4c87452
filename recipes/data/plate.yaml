# @package _global_
data:
  equation: plate
  environments: 100
  held_out_environments: 10
  physics: {spacing: 0.036, radius: [0.2, 0.4], waviness: 0.6, traction: [100, 100], shear: [0, 0]}
data_by_size:
  smoke:
    data: {environments: 4, trajectories: 3, held_out_environments: 2, physics: {spacing: 0.1}}
