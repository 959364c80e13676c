"""The settings of the PPLM authors' two published commands."""

from typing import Any

PUBLISHED_BAG: dict[str, Any] = {
    "gamma": 1.5,
    "num_iterations": 3,
    "stepsize": 0.03,
    "window_length": 5,
    "kl_scale": 0.01,
    "gm_scale": 0.99,
}
PUBLISHED_HEAD: dict[str, Any] = {
    "gamma": 1.0,
    "num_iterations": 10,
    "stepsize": 0.04,
    "kl_scale": 0.01,
    "gm_scale": 0.95,
}
