# @package network
width: 256
depth: 5
