# @package _global_
engine: zero3
