"""Whatever a user does to graphs, runs and the store, no stored score is silently wrong."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from engine.config.resolution import resolve_stored
from engine.config.run import sources_of
from engine.data.imported import imported_names, load_imported, remove_imported, save_imported
from engine.events import TaskFinished
from engine.methods.ridge import Ridge
from engine.scenario.plan import Role
from engine.trained.continuation import runner_for
from engine.training.metadata import ModelMetadata
from ngil_tui.analysis.report import load_reports
from store import queries
from store.database import Store
from store.tables import RESUMABLE
from tests.support.batches import named, part, refreshed, rewired, with_names_swapped
from tests.support.graphs import seeded, synthetic

WHOLE = named(synthetic(classes=8, each=10, features=24))
CHANGES = {
    "as it is": lambda dataset: dataset,
    "refreshed": refreshed,
    "rewired": rewired,
    "names swapped": with_names_swapped,
    "without ids": lambda dataset: replace(dataset, node_ids=None),
    "refreshed without ids": lambda dataset: replace(refreshed(dataset), node_ids=None),
}
CLASSES = {"first": range(4), "next": range(4, 8), "grown": range(6), "all": range(8)}
WAYS_ON = ("ngil rerun", "ngil resume", "match_nodes", "old_graphs")

names = st.sampled_from("abc")
picks = st.integers(0, 99)
fails_at = st.sampled_from([None, None, 1, 3])


class User(RuleBasedStateMachine):
    """Runs commands, and keeps its own record of what each run was given."""

    def __init__(self, ngil, patch, root, seen):
        super().__init__()
        self.ngil, self.patch, self.seen = ngil, patch, seen
        self.folder = Path(tempfile.mkdtemp(dir=root))
        self.home = self.folder / "home"
        patch.setenv("NGIL_HOME", str(self.home))
        patch.setenv("NGIL_DATA_DIR", str(self.folder / "data"))
        self.graphs = {}  # Every graph that was ever imported, with its rows in WHOLE, by content.
        self.expected = {}  # The task events and the graphs of each run, by its creation time.
        self.resumed = set()

    def reports(self):
        store = Store(self.home)
        with store.reading() as session:
            ids = [run.id for run in queries.summaries(session)]
        reports = load_reports(store, ids)
        store.close()
        return reports

    def some_run(self, pick, *statuses):
        runs = [r.run for r in self.reports() if not statuses or r.run.status in statuses]
        return runs[pick % len(runs)] if runs else None

    def command(self, *words, fail_at=None):
        """Run a command, which may refuse but must not crash. Ridge fails at task `fail_at`."""
        learn = Ridge.learn

        def failing(method, task, context):
            assert task.index != fail_at, "stopped by the test"
            learn(method, task, context)

        with self.patch.context() as patch:
            patch.setattr(Ridge, "learn", failing)
            return self.ngil(*words, code=None)

    def create(self, *words, parent=None, fail_at=None):
        """Run a command that may create a run, and train that run on the graphs as they are now."""
        now = {name: load_imported(name).content for name in imported_names()}
        self.command(*words, fail_at=fail_at)
        for run in (r.run for r in self.reports() if r.run.created_at not in self.expected):
            pins = zip(sources_of(run.config), run.graphs, strict=True)
            used = {source.name: pin["content"] for source, pin in pins if pin["used"]}
            assert used.items() <= now.items()
            before, lineage = self.expected[parent.created_at] if parent else ([], [])
            own, *earlier = (self.graphs[repr(content)] for content in used.values())
            assert all(any(graph is old for old in lineage) for graph in earlier)
            dataset, events = replace(own[0], earlier=tuple(g for g, _ in earlier)), []
            start = (len(before), before[-1].checkpoint) if before else None
            runner_for(resolve_stored(run.config), dataset).run(events.append, resume=start)
            tasks = before + [event for event in events if isinstance(event, TaskFinished)]
            self.expected[run.created_at] = tasks, [*lineage, own]
            self.check_no_leak(tasks[-1].checkpoint, [*lineage, own])
            self.seen.add("continued" if parent else "created")

    def check_no_leak(self, checkpoint, graphs):
        metadata, roles = ModelMetadata.in_checkpoint(checkpoint), {Role.TRAIN: [], Role.TEST: []}
        for dataset, rows in graphs:
            role_of = metadata.role_of[metadata.node_index.indices_of(dataset)]
            for role, nodes in roles.items():
                nodes.extend(rows[role_of == role])
        assert roles[Role.TEST] and not set(roles[Role.TRAIN]) & set(roles[Role.TEST])

    @initialize()
    def begin(self):
        self.import_graph("a", "first", "as it is")
        self.import_graph("b", "all", "refreshed")
        self.run("a", 0, None)

    @rule(name=names, kind=st.sampled_from([*CLASSES]), change=st.sampled_from([*CHANGES]))
    def import_graph(self, name, kind, change):
        rows = np.flatnonzero(np.isin(WHOLE.labels, CLASSES[kind]))
        save_imported(name, CHANGES[change](part(WHOLE, nodes=rows)), replace=True)
        dataset = load_imported(name)
        self.graphs.setdefault(repr(dataset.content), (dataset, rows))

    @rule(name=names)
    def remove_graph(self, name):
        if name in imported_names():
            remove_imported(name)

    @rule(name=names, seed=st.integers(0, 1), fail_at=fails_at)
    def run(self, name, seed, fail_at):
        self.create("run", "-m", "ridge", "-d", name, "--seed", seed, fail_at=fail_at)

    @rule(name=names)
    def add_to_queue(self, name):
        self.command("queue", "pause")
        self.create("queue", "add", "-m", "ridge", "-d", name, "--again")

    @rule(fail_at=fails_at)
    def start_queue(self, fail_at):
        self.command("queue", "start", fail_at=fail_at)

    @rule(pick=picks)
    def cancel(self, pick):
        if run := self.some_run(pick, "queued"):
            self.command("queue", "cancel", run.id)

    @rule(pick=picks, in_queue=st.booleans())
    def resume(self, pick, in_queue):
        if run := self.some_run(pick, *RESUMABLE):
            self.command("resume", run.id, *["--queue"] * in_queue)

    @rule(pick=picks, name=names, fail_at=fails_at, skip=st.booleans())
    def continue_run(self, pick, name, fail_at, skip):
        if run := self.some_run(pick, "done"):
            words = "-s", "classes_per_task=2", *["-s", "old_graphs=skip-changed"] * skip
            self.create("continue", run.id, "-d", name, *words, parent=run, fail_at=fail_at)

    @rule(pick=picks, then=st.sampled_from([["rm", "--undo"], ["store", "prune", "--yes"], []]))
    def remove_run(self, pick, then):
        if run := self.some_run(pick):
            self.command("rm", run.id, "--yes")
            self.command(*then or ["list"])

    @rule(pick=picks)
    def prune_checkpoints(self, pick):
        if run := self.some_run(pick):
            self.command("store", "prune", run.id, "--yes")

    @rule(pick=picks, with_checkpoints=st.booleans())
    def export_bundle(self, pick, with_checkpoints):
        if run := self.some_run(pick, "done", *RESUMABLE):
            path = self.folder / "runs.ngil"
            path.unlink(missing_ok=True)
            self.command("export", run.id, "-o", path, *["--checkpoints"] * with_checkpoints)

    @rule()
    def import_bundle(self):
        if self.command("import", self.folder / "runs.ngil").code == 0:
            self.seen.add("imported")

    @rule()
    def back_up(self):
        self.ngil("store", "backup")

    @rule()
    def lose_the_database_and_repair(self):
        if list(self.home.glob("backups/ngil-*.db")):
            for file in self.home.glob("ngil.db*"):
                file.unlink()
            self.ngil("store", "repair")
            self.seen.add("repaired")

    @invariant()
    def each_score_is_that_of_the_recorded_inputs(self):
        for report in self.reports():
            self.check_scores(report)

    def check_scores(self, report):
        tasks, _ = self.expected[report.run.created_at]
        scores = [result.scores for result in report.results]
        assert scores == [task.scores for task in tasks[: len(scores)]]
        assert report.run.status != "done" or len(scores) == len(tasks)

    @invariant()
    def each_stopped_run_resumes_or_says_why_not(self):
        files = tuple(sorted(self.home.glob("checkpoints/*/*")))
        graphs = tuple(repr(load_imported(name).content) for name in imported_names())
        for run in (r.run for r in self.reports() if r.run.status in RESUMABLE):
            if (state := (run.id, run.revision, files, graphs)) in self.resumed:
                continue
            self.resumed.add(state)
            copy = shutil.copytree(self.home, tempfile.mkdtemp(dir=self.folder), dirs_exist_ok=True)
            resumed = self.ngil("resume", run.id, "--home", copy, "--json", code=None)
            self.patch.setenv("NGIL_HOME", str(self.home))
            if resumed.code:
                said = resumed.err + resumed.out
                assert any(words in said for words in WAYS_ON) and "Traceback" not in said, said
            else:
                self.check_scores(load_reports(Store(Path(copy)), [run.id])[0])
            self.seen.add("refused" if resumed.code else "resumed")


@pytest.mark.slow
def test_any_sequence_of_commands(ngil, monkeypatch, tmp_path, inline_queue):
    seen = set()
    limits = {"max_examples": 12, "stateful_step_count": 30}
    run_state_machine_as_test(
        lambda: User(ngil, monkeypatch, tmp_path, seen),
        settings=settings(seeded, suppress_health_check=list(HealthCheck), **limits),
    )
    assert seen == {"created", "continued", "imported", "repaired", "refused", "resumed"}
