# @package _global_
data:
  equation: wave_b
  environments: 4
  trajectories: 3000
  held_out_environments: 4
  held_out_trajectories: 300
  window: 15
  physics: {points: 256, frames: 63, frame_time: 1.606425703, length: 16, speed: 2, centre: [-4, 4], pulse_width: 1}
  shifted:
    narrower_pulse: {pulse_width: 0.8}
data_by_size:
  smoke:
    data: {environments: 4, trajectories: 12, held_out_environments: 4, held_out_trajectories: 6}
