# @package _global_
data:
  equation: kuramoto_sivashinsky
  symmetries: [shift, flip_negated]
  physics:
    points: 256
    frames: 20
    frame_time: 0.5
    length: 32
    terms: 5
    highest_mode: 3
    viscosity: [0.7, 1.3]
    spin_up_frames: 60
    substeps: 10
