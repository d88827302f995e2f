clip: true
kl_penalty: true
