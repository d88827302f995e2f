kind: transformer
