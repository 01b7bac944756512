"""Rollouts on Ray's workers. The journal, the budget and the models stay in the driver."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from harnessopt.evaluate.executor import Site, Workers
from harnessopt.evaluate.ray.cluster import connected
from harnessopt.evaluate.ray.project_bundle import pack

_MOST_IN_FLIGHT = 1024


@contextmanager
def ray_workers(site: Site) -> Iterator[Workers]:
    bundle = pack(site)
    with connected(site.address) as cpus:
        from harnessopt.evaluate.ray.driver import Driver
        from harnessopt.evaluate.ray.pool import Pool

        concurrency = site.concurrency or min(max(site.usual_concurrency, cpus), _MOST_IN_FLIGHT)
        with closing(Pool(concurrency, cpus)) as pool:
            pool.start(bundle)
            yield Driver(pool)
