import threading
from concurrent.futures import ThreadPoolExecutor

from core.base.lazy import cached_property


def test_two_objects_work_their_values_out_at_the_same_time_and_once():
    both = threading.Barrier(2, timeout=30)

    class Lookups:
        @cached_property
        def pods(self):
            return [both.wait()]

    objects = [Lookups(), Lookups()]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda one: one.pods, objects))

    assert sorted(found) == [[0], [1]]
    assert objects[0].pods is found[0]
