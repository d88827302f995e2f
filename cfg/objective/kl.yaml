clip: false
kl_penalty: true
