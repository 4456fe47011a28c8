"""The runs still to do: which goes next, and how long they will all take."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection

import numpy as np

from zapq.sweep.layout import Group
from zapq.sweep.resources import Needs
from zapq.sweep.tracking import Job

_Rank = tuple[bool, int, float, int]
"""A group's claim to go next, the lowest first. It ends in the group's number."""


class Backlog:
    def __init__(self, jobs: list[Job]) -> None:
        queues: dict[Group, deque[Job]] = defaultdict(deque)
        for job in sorted(jobs, key=lambda job: job.status == "new"):
            queues[job.group].append(job)
        self._numbers = {group: number for number, group in enumerate(queues)}
        self._queues = list(queues.values())
        self._waiting_runs, self._timed_runs, self._wall_seconds = np.zeros((3, len(queues)))
        self._ranks: dict[int, _Rank] = {}
        self._heaps: dict[Needs, list[_Rank]] = defaultdict(list)
        """By the needs of each group's next run. A rank that has changed is dropped when seen."""
        for number in range(len(queues)):
            self._rank(number)

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def take(self, has_room: Callable[[Needs], bool]) -> Job | None:
        """The next run that fits.

        Every variant gets its first seed before any gets its second, so a report is of use early.
        Within such a round the longest go first, so that the cores finish together.
        """
        for heap in self._heaps.values():
            while heap and self._ranks.get(heap[0][-1]) is not heap[0]:
                heapq.heappop(heap)
        fitting = [heap[0] for needs, heap in self._heaps.items() if heap and has_room(needs)]
        if not fitting:
            return None
        number = min(fitting)[-1]
        job = self._queues[number].popleft()
        self._rank(number)
        return job

    def put_back(self, job: Job) -> None:
        job.status = "unfinished"
        number = self._numbers[job.group]
        self._queues[number].appendleft(job)
        self._rank(number)

    def note_duration(self, job: Job, wall_seconds: float) -> None:
        if job.status == "new":  # Of a resumed run, this was only the rest.
            number = self._numbers[job.group]
            self._timed_runs[number] += 1
            self._wall_seconds[number] += wall_seconds
            self._rank(number)

    def seconds_left(self, running: Collection[Job]) -> float | None:
        """Finished runs tell how long their kind takes. Until then, the pace of running ones."""
        paced = {job: job.steps_per_second for job in running if job.steps_per_second}
        each = np.full(len(self._queues), np.nan)
        for job, pace in paced.items():
            each[self._numbers[job.group]] = job.most_steps / pace
        np.divide(self._wall_seconds, self._timed_runs, out=each, where=self._timed_runs > 0)
        if (unknown := np.isnan(each)).all():
            return None
        each[unknown] = each[~unknown].mean()

        def rest(job: Job) -> float:
            whole = each[self._numbers[job.group]]
            done = job.steps / paced[job] if job in paced else whole * job.steps / job.most_steps
            return max(0, whole - done)

        rests = list(map(rest, running))
        at_once = sum(job.is_moving for job in running) or len(running) or 1
        return float(max([*rests, (sum(rests) + (each * self._waiting_runs).sum()) / at_once]))

    def _rank(self, number: int) -> None:
        queue, timed = self._queues[number], self._timed_runs[number]
        self._waiting_runs[number] = len(queue)
        if not queue:
            self._ranks.pop(number, None)
            return
        seconds = self._wall_seconds[number] / timed if timed else math.inf
        self._ranks[number] = queue[0].status == "new", -len(queue), -seconds, number
        heapq.heappush(self._heaps[queue[0].needs], self._ranks[number])
