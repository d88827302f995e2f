"""A stand-in for Isaac Lab, which needs a GPU. It has the habits that its source shows.

Those are: an app that starts once and before the tasks are imported; one simulation at a time; a
config object; tensors for actions; buffers that every step reuses; observation groups; spaces that
say float32 of images; resets inside `step`; and termination terms.
"""

EVENTS = []  # "app", "build" and "close", in their order
