"""Unrounded figures, for other programs: CSV and JSON."""

import json
from collections.abc import Sequence
from typing import Any

from engine.evaluation.metrics import all_metrics
from ngil_tui.analysis.group_comparison import GroupComparison
from ngil_tui.analysis.report import Report, metric_values
from ngil_tui.export.csv_text import as_csv

FORMAT = 1


def as_json(comparison: GroupComparison) -> str:
    document = {
        "format": FORMAT,
        "runs": [report.as_json() for report in comparison.reports],
        "groups": comparison.as_json(),
        "warnings": comparison.warnings(),
    }
    return json.dumps(document, allow_nan=False) + "\n"


def runs_csv(reports: Sequence[Report], view: str | None) -> str:
    return _csv([_run_record(report, view) for report in reports])


def _run_record(report: Report, view: str | None) -> dict[str, Any]:
    run, whole = report.run, report.as_json()
    record = {
        **{key: whole[key] for key in ("id", "name", "status")},
        **{key: run.config[key] for key in ("method", "dataset", "protocol", "seed")},
        "view": view or report.headline_view,
        **metric_values(run.config, report.results, view),
        **{key: whole[key] for key in ("model_bytes", "memory_bytes", "seconds")},
        "tasks_done": run.tasks_done,
        **{key: whole[key] for key in ("upper_bound", "fingerprint", "note")},
        "tags": ", ".join(run.tags),
    }
    # Prefixed, since a user's method may call an option anything.
    return record | {f"config.{key}": value for key, value in run.config.items()}


def groups_csv(comparison: GroupComparison) -> str:
    records = []
    for group in comparison.as_json():
        differences = group.pop("differences") or {}
        spreads = {name: group.pop(name) for name in all_metrics()}
        group |= {f"{key}_{part}": v for key, each in spreads.items() for part, v in each.items()}
        for key, each in differences.items():
            group |= {f"{key}_difference_{part}": value for part, value in each.items()}
        records.append(group)
    return _csv(records)


def _csv(records: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for record in records for key in record))
    return as_csv(columns, (map(record.get, columns) for record in records))
