# @package _global_
data:
  equation: airfoils
  trajectories: 400
  held_out_trajectories: 60
  physics:
    reynolds: [2.0e+6, 6.0e+6]
    angle: [-5, 15]
    thickness: [5, 20]
    camber: [0, 7]
    camber_place: [0, 7]
    lift_number: [0, 4]
    lift_place: [3, 8]
    around: 128
    rings: 44
    first_height: 0.0005
    iterations: 800
data_by_size:
  smoke:
    data:
      trajectories: 4
      held_out_trajectories: 3
      physics: {angle: [0, 6], thickness: [10, 16], camber: [0, 3], lift_number: [0, 2], around: 48, rings: 24, first_height: 0.002}
  base:
    data:
      trajectories: 800
      held_out_trajectories: 200
      physics: {around: 256, rings: 64, first_height: 0.0003, iterations: 1500}
