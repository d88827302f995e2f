# @package env
task: cartpole
name: CartPole-v1
