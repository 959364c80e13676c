"""Steps for rows that come and go, each with its own steering and length, as a server has them.

The library compiles a whole step for one plan, one number of rows and one size of memory. That is fastest,
but rows with other steering cannot join, and each new shape waits for the compiler. Here the step is cut in
two. The pass over the weights is one graph for every shape, which all rows share (`passes.py`). Steering and
drawing are the library's own `token_step.conclude`, run for each row alone (`pieces.py`). `pool.py` joins
the two, and the host's side is the library's `host_loop.Batch`.
"""
