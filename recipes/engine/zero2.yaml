# @package _global_
engine: zero2
