"""What is claimed of which network in which arithmetic.

With `formats` and `checker`, it is all that an assessor must trust.
"""
