# @package env
task: halfcheetah
name: HalfCheetah-v5
