from store import lifecycle, queue
from store.tables import Run
from tests.support.runs import begin


async def test_the_queue_shows_where_each_run_is_and_what_is_amiss(dashboard, store, monkeypatch):
    monkeypatch.setattr("ngil_tui.jobs.control.ensure_supervisor", lambda _: None)
    with lifecycle.ownership(store) as owner:
        run, _ = begin(store, owner)
        with store.writing() as session:
            session.get_one(Run, run.id).worker = "[/]n7"
            settings = queue.settings(session)
            settings.scheduler, settings.cluster_workers = "tcp://head:8786", 3
            settings.notices = ["The worker [red]n9 is refused."]
        async with dashboard((100, 24)) as user:
            await user.sees("3 workers at head:8786", "The worker [red]n9 is refused.")
            assert "running [/]n7 bare" in user.line_with("[/]n7")
            await user.press("plus")
            await user.sees("The runs go to a cluster")
