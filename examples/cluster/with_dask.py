"""Two workers, each on a device of its own where there are two."""

from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

from clpolicy.dask import RolesPlugin, worker_roles


def doubled_sum(part):
    return int((worker_roles()["compute"].take(part) * 2).get().sum())


if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.register_plugin(RolesPlugin(Path(__file__).with_name("policy.yaml")))
        parts = np.array_split(np.arange(1000), 8)
        futures = client.map(doubled_sum, parts, resources={"compute": 1})
        print("total", sum(client.gather(futures)))
