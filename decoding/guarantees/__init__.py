"""What a text is promised to have or to lack, whatever the sampler and the steering.

These rules run on the host and read the text itself, so no tokenization gets past them. A rule lets the
model draw freely, and takes back what it cannot accept.
"""
