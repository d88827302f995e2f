# @package env
task: walker2d
name: Walker2d-v5
