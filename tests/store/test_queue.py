import json
import subprocess
import sys

import pytest

from store import queue
from store.tables import Run, Status
from tests.support.runs import new_run

ADD_AND_CLAIM = """
import json, sys
from pathlib import Path
from store import lifecycle, queue
from store.database import Store
from store.tables import Run, Status

print(flush=True)
sys.stdin.read()
store, claimed = Store(Path(sys.argv[1])), []
with store.writing() as session:
    queue.settings(session).workers = 100
with lifecycle.ownership(store) as owner:
    for _ in range(25):
        with store.writing() as session:
            queue.enqueue(session, Run(config={}))
        with store.writing() as session:
            claimed.append(queue.claim(session, owner).id)
        with lifecycle.owned(store, claimed[-1], owner) as (_, run):
            lifecycle.end(run, Status.DONE)
        lifecycle.mark_lost(store)
print(json.dumps(claimed))
"""


@pytest.mark.slow
def test_eight_processes_create_the_store_and_claim_each_run_once(home):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", ADD_AND_CLAIM, home]
    processes = [subprocess.Popen(command, text=True, **pipes) for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    claimed = []
    for process in processes:
        with process:
            output = process.stdout.read()
            # On a busy machine, a process may wait long enough to say so.
            assert all(line.endswith("Waiting for it.\n") for line in process.stderr)
        claimed += json.loads(output)
    assert sorted(claimed) == list(range(1, 201))


def test_claims_follow_the_order_the_pause_and_the_workers(store):
    with store.writing() as session:
        for seed in range(4):
            queue.enqueue(session, new_run(seed=seed))
        queue.move(session, [4, 3], 1)
        queue.move(session, [1], 99)
        assert queue.active_ids(session) == [4, 3, 2, 1]

        settings = queue.settings(session)
        settings.paused = True
        assert queue.claim(session, "me") is None
        settings.paused = False
        assert (queue.claim(session, "me").id, queue.claim(session, "me")) == (4, None)
        settings.workers = 2
        queue.cancel(session.get_one(Run, 3))
        assert queue.claim(session, "me").id == 2


def test_which_runs_stand_in_for_a_new_one(store):
    with store.writing() as session:
        run = queue.enqueue(session, new_run())
        run.config = run.config | {"threads": 2}

        def stands_in(**config):
            asked = new_run()
            asked.config |= config
            return queue.equivalents(session, [asked])[0] is run

        assert stands_in() and stands_in(threads=2) and stands_in(device="auto")
        assert not stands_in(threads=1) and not stands_in(device="cuda")
        assert queue.equivalents(session, [new_run(seed=1)]) == [None]
        run.cancel_asked_at = 1.0
        assert not stands_in()
        run.status = Status.DONE
        assert stands_in()
        run.status = Status.FAILED
        assert not stands_in()
