"""What lets fine-tuning run untuned: each `auto` key's rule, the guard, and the warnings."""
