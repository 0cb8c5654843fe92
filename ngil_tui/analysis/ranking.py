"""Rank groups by a metric, test them against the best, and say the result in one sentence."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count, islice
from typing import Any

from engine.errors import abbreviated
from engine.evaluation.metrics import FAP, Metric, difference
from engine.evaluation.seeds import mean_of
from ngil_tui.analysis import coverage, paired
from ngil_tui.analysis.groups import Group
from ngil_tui.analysis.report import Report
from ngil_tui.analysis.verdict import Verdict
from ngil_tui.analysis.wording import SCORE_UNITS, amount, formatted, p_clause
from ngil_tui.common.text import counted
from store.tables import Status

ENOUGH_SEEDS = 10
_MOST_NAMED = 3


class Ranking:
    """The groups of one table in the order of `metric`. Nothing depends on their given order.

    They are tested `against` one of them, or else against the best. Single runs that are `is_mixed`
    are not tested, and are ranked only if their scores compare.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        metric: Metric,
        against: Group | None,
        *,
        is_mixed: bool,
        verdict: Verdict | None = None,
    ) -> None:
        self.metric, self.against, self.is_mixed, self.verdict = metric, against, is_mixed, verdict
        finished = [group for group in groups if _is_finished(group)]
        self._compares = not is_mixed or all(_compare(finished[0], each) for each in finished)
        self.groups = sorted(groups, key=self._order)
        """The best first. Marked groups, unfinished ones and those without a score come last."""
        self.ranked = [g for g in self.groups if not g.mark and self._merit(g) is not None]
        """The groups that compete, the best first."""
        self.baseline = against or self.groups[0]
        self.others = [group for group in self.groups if group is not self.baseline]

    def _merit(self, group: Group) -> float | None:
        """Return the group's mean, with the sign that makes higher better, if it can be ranked."""
        mean = group.sample(self.metric).mean
        if mean is None or not (self._compares and _is_finished(group)):
            return None
        return mean if self.metric.higher_is_better else -mean

    def _order(self, group: Group) -> tuple[Any, ...]:
        merit, run = self._merit(group), group.first.run
        progress = not _is_finished(group), not run.tasks_done
        return *progress, merit is None, group.mark, -(merit or 0), run.id

    def rank(self, group: Group) -> int | None:
        """Return the group's place from 1, which equal means share, or None if it has none."""
        return self._ranks.get(group)

    @cached_property
    def _ranks(self) -> dict[Group, int]:
        first: dict[float | None, int] = {}
        return {g: first.setdefault(self._merit(g), n) for n, g in enumerate(self.ranked, 1)}

    @cached_property
    def differences(self) -> dict[Group, paired.Difference]:
        """Each other group's difference from the baseline, in the metric of the ranking."""
        return self.differences_in(self.metric)

    def differences_in(self, metric: Metric) -> dict[Group, paired.Difference]:
        """Return each other group's difference from the baseline in `metric`, paired by seed.

        Two single runs are a pair whatever their seeds, if they cover the same nodes.
        """
        baseline = self.baseline.sample(metric)
        if self.is_mixed:
            return {
                group: paired.Difference(1, difference(group.sample(metric).mean, baseline.mean))
                if coverage.is_same(group.first.run, self.baseline.first.run) and not self.verdict
                else paired.Difference(0, None)
                for group in self.others
            }
        samples = [group.for_pairing(metric) for group in self.others]
        # The best was picked by the same scores, so any pair could have been among the tests.
        own = self.baseline.for_pairing(metric)
        found = paired.against(own, samples, all_pairs=self.against is None)
        return dict(zip(self.others, found, strict=True))

    @property
    def undecided(self) -> list[Group]:
        """The competing groups that are not clearly behind the best, or apart from `against`."""
        behind = "lower" if self.metric.higher_is_better else "higher"
        clear = ("lower", "higher") if self.against else (behind,)
        rivals = (group for group in self.ranked if group is not self.baseline)
        return [group for group in rivals if self.differences[group].verdict not in clear]

    @property
    def sentence(self) -> str:
        """Which is best, by how much, whether that is clear, and where the next ones lose."""
        name = self.metric.label
        if self.verdict:
            return self.verdict.sentence
        if not self._compares:
            return "None is ranked, as these runs are scored differently."
        if not self.ranked:
            return f"None is ranked, as no finished, unmarked run has {name}."
        best, *behind = self.ranked
        mean = best.sample(self.metric).mean
        value = f"{name} {formatted(mean, self.metric.unit)}"
        if not behind:
            return f"{best.short_title} has {value}, and no rival here."
        gap = abs(difference(mean, behind[0].sample(self.metric).mean) or 0)
        unit = " points" if self.metric.unit in SCORE_UNITS else ""
        lead = f"is best, with {value}, {amount(gap, self.metric.unit)}{unit} ahead of"
        if self.rank(behind[0]) == 1:
            lead = f"shares the best {value} with"
        clauses = [f"{best.short_title} {lead} {behind[0].short_title}", self._certainty()]
        return "; ".join(filter(None, [*clauses, self._losses(best, behind)])) + "."

    def _certainty(self) -> str:
        if self.is_mixed:
            return "single runs cannot show whether that is clear"
        if self.against:
            by_verdict = defaultdict(list)
            for group in (group for group in self.others if self.rank(group)):
                by_verdict[self.differences[group].verdict].append(group)
            said = (f"{verdict} for {_names(groups)}" for verdict, groups in by_verdict.items())
            return f"against {self.against.short_title}, the verdict is {', and '.join(said)}"
        if not self.undecided:
            p = max(self.differences[group].p_holm or 0 for group in self.ranked[1:])
            return f"its lead is clear ({p_clause(p)})"
        by_value = self.baseline.over and len(self.baseline.seeds) == 1
        pairs = min(self.differences[group].n for group in self.undecided)
        seeds = counted(pairs, "paired run" if by_value else "paired seed")
        return f"with {seeds}, a lead over {_names(self.undecided)} is unclear"

    def _losses(self, best: Group, behind: Sequence[Group]) -> str:
        """Say on which task each of the next two is furthest behind. That explains only FAP."""
        if self.metric.name != FAP.name or len(scores := _final_scores(best)) < 2:
            return ""
        worst = {}
        for group in behind[:2]:
            pairs = zip(scores, _final_scores(group), strict=False)
            if max(gaps := [difference(*pair) or 0 for pair in pairs]) > 0:
                worst[group.short_title] = gaps.index(max(gaps)) + 1
        match list(worst.items()):
            case [(one, task), (other, its_task)] if task == its_task:
                return f"{one} and {other} lose most on task {task}"
            case [(one, task), (other, its_task)]:
                return f"{one} loses most on task {task}, and {other} on task {its_task}"
            case [(one, task)]:
                return f"{one} loses most on task {task}"
        return ""

    def missing_seeds(self) -> dict[int, list[int]]:
        """Return the seeds that would fill each group up to ten, by the id of one of its runs.

        There are none if the ranking is clear. The number is fixed, because adding seeds until a
        test passes would find differences that are not there.
        """
        if self.is_mixed or any(g.over or not _can_be_reseeded(g.first) for g in self.groups):
            return {}
        if all(self.differences[group].verdict == "equal" for group in self.undecided):
            return {}
        used = Counter(seed for group in self.groups for seed in group.by_seed)
        unused = islice((seed for seed in count() if seed not in used), ENOUGH_SEEDS)
        seeds = [*sorted(used, key=lambda seed: (-used[seed], seed)), *unused]
        return {
            group.first.run.id: [seed for seed in seeds if seed not in group.by_seed][:lacking]
            for group in self.groups
            if (lacking := ENOUGH_SEEDS - len(group.by_seed)) > 0
        }


def _is_finished(group: Group) -> bool:
    return group.first.run.status == Status.DONE


def _compare(first: Group, second: Group) -> bool:
    same_axes = first.first.axes(first.view) == second.first.axes(second.view)
    return same_axes and coverage.is_same(first.first.run, second.first.run)


def _can_be_reseeded(report: Report) -> bool:
    """Return whether another seed needs only the config: no parent, script or search of its own."""
    run = report.run
    is_tuned = run.table_rows or any(
        tag in ("tune", "tuned") or tag.endswith("-tuning") for tag in run.tags
    )
    return report.holds_model and not (is_tuned or "parent" in run.config)


def _final_scores(group: Group) -> list[float | None]:
    """Return the mean score on each task after the last one."""
    seeds = (report.rows(group.view)[-1]["scores"] for report in group.runs)
    return [mean_of(scores) for scores in zip(*seeds, strict=False)]


def _names(groups: Iterable[Group]) -> str:
    return abbreviated((group.short_title for group in groups), _MOST_NAMED)
