# @package _global_
data:
  equation: wave_2d
  symmetries: [flip, transpose]
  physics:
    points: 64
    frames: 10
    frame_time: 0.000555555556
    speed: [100, 500]
    damping: [0, 50]
    bumps: 5
    bump_width: [0.025, 0.1]
  shifted:
    faster: {speed: [500, 550], damping: [50, 60]}
data_by_size:
  cpu:
    data: {environments: 300, held_out_environments: 24}
  paper:
    tokenizer: {cells: 8}
    model: {width: 512}
