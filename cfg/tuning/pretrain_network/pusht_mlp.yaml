# @package network
# Marked, so that they do not reach a network that `network.kind` puts in the MLP's place.
width: ${for_mlp:256}
depth: ${for_mlp:5}
