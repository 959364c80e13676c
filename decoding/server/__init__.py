"""The server behind `decoding.serve`: OpenAI's API, with steering, and the writing page.

A request passes `guard`, then `app`, where `fields` reads it. `service` turns it into `work`, which
takes turns in the `scheduler`. Events come back by a `channel`, and `replies` gives them OpenAI's forms.
The port opens before TensorFlow is imported, so `app` may not import `service` or what that uses.
"""
