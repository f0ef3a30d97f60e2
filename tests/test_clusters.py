import os
import sys

import pytest

from tests.helpers import ROOT, in_child, need, python, run

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples/cluster"


def test_ranks_of_a_real_mpiexec_take_different_devices():
    need("mpiexec")
    environ = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_btl": "self,vader"}
    environ |= {"OMPI_MCA_oob_tcp_if_include": "lo"}
    if os.geteuid() == 0:
        environ |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    result = run("mpiexec", "-n", 4, sys.executable, EXAMPLES / "with_mpi.py", environ=environ)
    *places, total = (line.split()[-1] for line in result.stdout.splitlines())
    assert (len(set(places[:3])), places[3], total) == (3, places[0], "999000")
    assert "local rank 3 shares one with rank 0" in result.stderr


def test_the_dask_example():
    assert python(EXAMPLES / "with_dask.py").stdout == "total 999000\n"


def test_dask_workers_get_different_devices_and_one_lacks_the_role():
    code = """
        from distributed import Client, Nanny, Scheduler, SpecCluster
        from clpolicy.dask import RolesPlugin, worker_roles

        LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

        def worker(**env):
            return {"cls": Nanny, "options": {"nthreads": 1, "env": env, **LOOPBACK}}

        def device(_):
            roles = worker_roles()
            return roles["compute"].facts.id if roles else None

        def devices(client):
            # A task for a role waits until a worker has bound it.
            asking = {"resources": {"compute": 1}, "pure": False}
            return client.gather([client.submit(device, 0, workers=n, **asking) for n in "ab"])

        workers = {"a": worker(), "b": worker(), "lacking": worker(CLPOLICY_DEVICES="gpu")}
        scheduler = {"cls": Scheduler, "options": LOOPBACK}
        with SpecCluster(workers, scheduler) as cluster, Client(cluster) as client:
            client.wait_for_workers(3)
            client.register_plugin(RolesPlugin({"version": 1, "roles": {"compute": {}}}))
            before = devices(client)
            lacking = client.submit(device, None, workers="lacking").result()
            asked = client.gather(client.map(device, range(12), resources={"compute": 1}))
            client.restart()
            print(json.dumps([before, lacking, asked, devices(client)]))
    """
    before, lacking, asked, after_restart = in_child(code)
    assert len(set(before)) == len(set(after_restart)) == 2
    assert lacking is None
    assert set(asked) <= set(before)


def test_a_dask_worker_whose_contact_address_is_a_host_name():
    code = """
        import asyncio, socket
        from distributed import Client, Scheduler, Worker
        from clpolicy.dask import RolesPlugin, worker_roles

        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

        async def main():
            contact = {"port": port, "contact_address": f"tcp://localhost:{port}", **LOOPBACK}
            async with Scheduler(**LOOPBACK) as scheduler, Worker(scheduler.address, **contact):
                async with Client(scheduler.address, asynchronous=True) as client:
                    await client.register_plugin(RolesPlugin({"version": 1, "roles": {"a": {}}}))
                    return await client.submit(lambda: list(worker_roles()), resources={"a": 1})

        print(json.dumps(asyncio.run(main())))
    """
    assert in_child(code) == ["a"]
