"""Several replicas of one collection, some of which lag, read as Qdrant's source says that they are.

A read with no consistency asks one replica, here the first. `majority` and `all` ask every replica, and
`quorum` just over half. A point is left out unless enough of them return it alike.
"""

import json
from collections import Counter

from tests.qdrant.edge import Refusal


class Replicas:
    def __init__(self, replicas):
        self.replicas, self.down, self._missed = replicas, set(), {}

    def lag(self, number):
        """From now on this replica applies no write, until `catch_up`."""
        self._missed[number] = []

    def catch_up(self):
        while self._missed:
            number, writes = self._missed.popitem()
            for name, body in writes:
                getattr(self.replicas[number], name)(**body)

    def info(self):
        return self.replicas[0].info()

    def close(self):
        for replica in self.replicas:
            replica.close()

    def __getattr__(self, name):
        def write(**body):
            for number, replica in enumerate(self.replicas):
                if number in self._missed:
                    self._missed[number].append((name, body))
                else:
                    getattr(replica, name)(**body)

        return write

    def read(self, name, body, consistency):
        total = len(self.replicas)
        asked = {None: 1, "quorum": total // 2 + 1, "majority": total, "all": total}[consistency]
        active = [each for number, each in enumerate(self.replicas) if number not in self.down]
        if len(active) < asked:
            raise Refusal(500, "The replica set for shard 0 on peer 1 does not have enough active replicas")
        if asked == 1:
            return getattr(active[0], name)(**body)
        assert name == "scroll"
        # The server asks for one point more than the limit, and takes a shorter answer for the last page.
        limit, needed = body["limit"], asked // 2 + 1 if consistency == "majority" else asked
        replies = [each.scroll(**body | {"limit": limit + 1})["points"] for each in active[:asked]]
        votes = Counter(json.dumps(point, sort_keys=True) for points in replies for point in points)
        agreed = [json.loads(point) for point, count in votes.items() if count >= needed]
        agreed.sort(key=lambda point: point["id"])
        return {"points": agreed[:limit], "next_page_offset": agreed[limit]["id"] if agreed[limit:] else None}
