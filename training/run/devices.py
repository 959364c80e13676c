"""Where a run trains: one device, the local devices, or the workers that TF_CONFIG names."""

import json
import os
from typing import Any


def worker_index() -> int | None:
    """This process's place in the cluster, 0 being the chief; None without a cluster."""
    if not os.environ.get("TF_CONFIG"):
        return None
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        tasks = [(kind, index) for kind in ("chief", "worker") for index in range(len(cluster.get(kind, ())))]
        return tasks.index((task["type"], int(task["index"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise ValueError(f"TF_CONFIG must name a cluster and a task in it, as in {example}") from error


def choose_strategy() -> Any:
    """The tf.distribute strategy for this process. In a cluster, call it before any other op runs."""
    import tensorflow as tf

    if worker_index() is not None:
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def replica_sum(strategy: Any, value: int) -> int:
    """The sum of every replica's `value`. Each worker must call this at the same point."""
    import tensorflow as tf

    values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(value, tf.int64))
    return int(strategy.reduce("SUM", values, axis=None))
