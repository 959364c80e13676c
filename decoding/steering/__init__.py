"""What text can be steered toward: one file for each kind of goal.

A `Goal` is what the user passes as `steer`. For one model it makes a `Guide`, which gives evidence for each
next token, and `push.py` turns that into a change of the logits.
"""
