"""From a prompt to tokens: the host's loop, the compiled step and the state between them."""
