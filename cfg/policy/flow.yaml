kind: flow
