kind: diffusion
