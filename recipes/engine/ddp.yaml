# @package _global_
engine: ddp
