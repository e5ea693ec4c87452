# @package _global_
engine: zero1
