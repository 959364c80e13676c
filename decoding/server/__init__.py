"""The server behind `decoding.serve`: OpenAI's API, with steering, and the writing page.

A request passes `guard`, then `app`, where `fields` reads it. `service` turns it into rows for the
`scheduler`, which runs them in the engine's pool, and `replies` puts their events into OpenAI's forms.
The port opens before TensorFlow is imported, so `app` may not import `service` or what that uses.
"""
