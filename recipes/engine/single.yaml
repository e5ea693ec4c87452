# @package _global_
engine: single
