"""Where a run trains: one device, the local devices, or the workers that TF_CONFIG names."""

import ipaddress
import json
import os
import socket
import warnings
from typing import Any

import psutil

_TRAINING_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


def worker_index() -> int | None:
    """This process's place in the cluster, 0 being the chief; None without a cluster."""
    if not os.environ.get("TF_CONFIG"):
        return None
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, job = config["cluster"], config["task"]["type"]
        if job in _TRAINING_JOBS:
            tasks = [(name, index) for name in _TRAINING_JOBS for index in range(len(cluster.get(name, ())))]
            return tasks.index((job, int(config["task"]["index"])))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"TF_CONFIG must name a cluster and a task in it, as in {_EXAMPLE}") from error
    raise ValueError(
        f"TF_CONFIG gives this process the task {job!r}, but only a chief and workers train, and they "
        "validate by themselves: do not start it"
    )


def check_private_network() -> None:
    """TensorFlow binds a worker's port on every interface, whichever address TF_CONFIG gives it."""
    for interface in psutil.net_if_addrs().values():
        for family, address, *_ in interface:
            if family in (socket.AF_INET, socket.AF_INET6) and ipaddress.ip_address(address).is_global:
                raise ValueError(
                    f"this machine has the public address {address}, and anyone who reaches a worker's port "
                    "there can run code as you; put a firewall before it, and give --allow_public_address"
                )


def choose_strategy() -> Any:
    """The tf.distribute strategy for this process. In a cluster, call it before any other op runs."""
    import tensorflow as tf

    if worker_index() is not None:
        return tf.distribute.MultiWorkerMirroredStrategy(_training_cluster())
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else tf.distribute.get_strategy()


def _training_cluster() -> Any:
    """TF_CONFIG's cluster without the jobs that never start, such as an evaluator."""
    import tensorflow as tf

    jobs = json.loads(os.environ["TF_CONFIG"])["cluster"]
    training = {name: tasks for name, tasks in jobs.items() if name in _TRAINING_JOBS}
    if unused := [name for name in jobs if name not in training]:
        message = f"TF_CONFIG's {' and '.join(unused)} will not be used: the workers train and validate"
        warnings.warn(message, stacklevel=1)

    class TrainingCluster(tf.distribute.cluster_resolver.TFConfigClusterResolver):
        def cluster_spec(self) -> Any:
            return tf.train.ClusterSpec(training)

    return TrainingCluster()


def replica_sum(strategy: Any, value: int) -> int:
    """The sum of every replica's `value`. Each worker must call this at the same point."""
    import tensorflow as tf

    values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(value, tf.int64))
    return int(strategy.reduce("SUM", values, axis=None))
