clip: true
kl_penalty: false
