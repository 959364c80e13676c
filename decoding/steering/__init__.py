"""What text can be steered toward, and the methods that do it: one file for each.

To add a method, subclass `engine.method.Method`, and `goal.Goal` for what the user passes as `steer`.
To add an attribute for the gradient methods, subclass `attribute.Attribute`.
"""
