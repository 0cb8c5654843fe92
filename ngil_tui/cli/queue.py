"""The `ngil queue` commands, which train runs in the background."""

import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ngil_tui import __version__
from ngil_tui.cli import common
from ngil_tui.cli.common import AsJson, Home, OptionalRuns, Runs, open_store, print_runs, say
from ngil_tui.cli.grid_options import GridOptions, with_grid_options
from ngil_tui.common.text import counted, score
from ngil_tui.render.text import plain
from store.errors import RequestError

if TYPE_CHECKING:
    from ngil_tui.jobs.control import Added
    from store.database import Store
    from store.tables import QueueSettings

app = typer.Typer(help="Train in the background.", no_args_is_help=True)
Workers = Annotated[
    int | None,
    typer.Option(min=1, max=256, metavar="N", help="How many runs train at once on this machine."),
]
_POLL_SECONDS = 0.2
_MOST_LISTED = 50
_HOW_TO_SWITCH = "With --scheduler ADDRESS it uses another cluster, and with --local this machine."


def _of_slurm(metavar: str, help_: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_, rich_help_panel="SLURM jobs")


def _say_queue_state(store: "Store") -> None:
    from store import queue

    with store.reading() as session:
        settings = queue.settings(session)
    if settings.paused:
        _say_notices(settings.notices)
        say(f"The queue is paused. {_how_to_unpause(settings)}")
    elif settings.scheduler:
        say(f"The queue sends its runs to {_cluster_name(settings)}.")


def _cluster_name(settings: "QueueSettings") -> str:
    from store.tables import SLURM

    return "SLURM" if settings.scheduler == SLURM else f"the scheduler at {settings.scheduler}"


def _how_to_unpause(settings: "QueueSettings") -> str:
    if not settings.scheduler:
        return "`ngil queue start` restarts it."
    return f"`ngil queue start` restarts it on {_cluster_name(settings)}. {_HOW_TO_SWITCH}"


def _say_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        say(notice, "yellow")


def set_workers(store: "Store", workers: int | None) -> None:
    """Apply `--workers`, if it was given. Warn if the queue's runs go to a cluster."""
    from ngil_tui.jobs import control
    from store import queue

    if workers:
        control.configure(store, workers=workers)
        with store.reading() as session:
            on_cluster = queue.settings(session).scheduler
        common.warn_unused("until `ngil queue start --local`", {"--workers": on_cluster})


def report_added(store: "Store", added: Sequence["Added"], as_json: bool) -> None:
    """Say which runs were queued and which already existed, and print them all."""
    from ngil_tui.cli.live import announce
    from store.references import label

    announce(added)
    for run in (entry.run for entry in added if not entry.is_new):
        result = f": FAP {score(run.metrics.get('fap'))}. `ngil show {label(run.id)}` has the rest"
        state = f"done{result}" if run.status == "done" else run.status
        say(f"The same run is {label(run.id)}, which is already {state}.")
    new = sum(entry.is_new for entry in added)
    again = " The others got any new tags and trackers, but no name or note; --again queues them."
    say(f"Queued {counted(new, 'run')}.{again if new < len(added) else ''}")
    print_queued(store, [entry.run.id for entry in added], as_json)


def print_queued(store: "Store", run_ids: Sequence[int], as_json: bool) -> None:
    """Print queued runs and the queue's state. JSON has one line for each run, like `run`."""
    from ngil_tui.analysis.report import load_reports

    if as_json:
        for report in load_reports(store, run_ids):
            common.print_json(report.as_json())
    else:
        print_runs(store, run_ids[:_MOST_LISTED], as_json=False)
        if (more := len(run_ids) - _MOST_LISTED) > 0:
            say(f"And {more:,} more, which `ngil queue list` shows.")
    _say_queue_state(store)


@app.command()
@with_grid_options
def add(
    options: GridOptions,
    again: Annotated[
        bool, typer.Option("--again", help="Queue a run even if an equal one exists.")
    ] = False,
    workers: Workers = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Queue runs, with the options of `ngil run`, and start the queue unless it is paused."""
    from engine.training.inputs import Datasets
    from ngil_tui.jobs import control
    from ngil_tui.jobs.planning import for_the_queue

    store = open_store(home)
    with for_the_queue(store):
        runs = options.plan(Datasets(say))
    set_workers(store, workers)
    report_added(store, control.add(store, runs, again=again), as_json)


@app.command("list")
def list_(as_json: AsJson = False, home: Home = None) -> None:
    """List the running runs, then the waiting ones in order."""
    from ngil_tui.render.listing import queue_state
    from store import queries, queue

    store = open_store(home)
    with store.reading() as session:
        active, settings = queue.active_ids(session), queue.settings(session)
        state = queue_state(settings, queries.summaries_of(session, active))
    say(state.plain)
    _say_notices(settings.notices)
    print_runs(store, active, as_json)


@app.command()
def cancel(
    runs: OptionalRuns = None,
    everything: Annotated[bool, typer.Option("--all", help="Cancel the whole queue.")] = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Stop runs. They keep their finished tasks, and can be resumed."""
    from ngil_tui.jobs import control
    from store import queue

    if bool(runs) == everything:
        raise RequestError("Name the runs to cancel, or give --all.")
    store = open_store(home)
    with store.reading() as session:
        run_ids = common.find_ids(store, runs) if runs else queue.active_ids(session)
    stopped = control.cancel(store, run_ids)
    if runs and not stopped:
        raise RequestError("None of these runs is waiting or running. See `ngil queue list`.")
    if runs:
        common.warn_skipped(run_ids, [run.id for run in stopped], "not waiting or running")
    running = sum(run.status == "running" for run in stopped)
    soon = f" {running} of them will stop after the present step." if running else ""
    say(f"Cancelled {counted(len(stopped), 'run')}.{soon}")
    if as_json:
        print_runs(store, [run.id for run in stopped], as_json)


@app.command()
def move(
    runs: Runs,
    to: Annotated[int, typer.Option(min=1, metavar="PLACE", help="1 is the front.")] = 1,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Move waiting runs to the front, or to another place."""
    from store import queries, queue

    store = open_store(home)
    run_ids = common.find_ids(store, runs)
    with store.writing() as session:
        waiting = queries.ids(session, queue.WAITING)
        if not set(run_ids) & set(waiting):
            raise RequestError("None of these runs is waiting. See `ngil queue list`.")
        queue.move(session, run_ids, to)
    common.warn_skipped(run_ids, waiting, "not waiting")
    list_(as_json, home)


@app.command()
def pause(home: Home = None) -> None:
    """Start no more runs. Those that are running will finish."""
    from ngil_tui.jobs import control
    from store.database import Store

    control.configure(Store(home), paused=True)
    say("The queue is paused. Running runs will finish; `ngil queue start` starts the rest.")


@app.command()
def start(
    workers: Workers = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Send the runs to this Dask scheduler, from now on."),
    ] = None,
    unencrypted: Annotated[
        bool, typer.Option("--unencrypted", help="Let graphs go to other machines without TLS.")
    ] = False,
    local: Annotated[bool, typer.Option("--local", help="Train on this machine again.")] = False,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Train in SLURM jobs, from now on.")
    ] = False,
    partition: Annotated[str | None, _of_slurm("NAME", "The partition.")] = None,
    account: Annotated[str | None, _of_slurm("NAME", "The account to charge.")] = None,
    cores: Annotated[int | None, _of_slurm("N", "The cores of each job; 4 at first.")] = None,
    gpus: Annotated[int | None, _of_slurm("N", "The GPUs of each job; 0 at first.")] = None,
    memory: Annotated[
        str | None, _of_slurm("SIZE", "The memory of each job; 16G at first.")
    ] = None,
    wall_time: Annotated[
        str | None, _of_slurm("TIME", "The wall time of each job; 4:00:00 at first.", "--time")
    ] = None,
    max_jobs: Annotated[int | None, _of_slurm("N", "The most jobs at once; 4 at first.")] = None,
    interface: Annotated[str | None, _of_slurm("NAME", "The network interface, as in ib0.")] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """End a pause, change the number of workers, or move the queue to a Dask or SLURM cluster."""
    from ngil_tui.jobs import control
    from store import preferences, queue
    from store.tables import SLURM

    if [local, slurm, scheduler is not None].count(True) > 1:
        raise RequestError("Give only one of --scheduler, --slurm and --local.")
    store = open_store(home)
    with store.reading() as session:
        settings = queue.settings(session)
        was_allowed = preferences.allows_unencrypted(session, settings.scheduler)
    remembered = None if local or scheduler is not None else settings.scheduler
    address = SLURM if slurm else remembered or scheduler
    if unencrypted and address in (None, SLURM):
        raise RequestError("--unencrypted is an option of a Dask scheduler. Add --scheduler.")
    unencrypted = unencrypted or (was_allowed and address == remembered)
    given = {"partition": partition, "account": account, "cores": cores, "gpus": gpus}
    given |= {"memory": memory, "time": wall_time, "max_jobs": max_jobs, "interface": interface}
    given = {key: value for key, value in given.items() if value is not None}
    if address is not None and workers:
        raise RequestError(
            "--workers is for this machine, and a cluster trains as many runs as its workers have "
            "threads. Leave it out, or use --local."
        )
    if slurm or remembered == SLURM:
        _set_checked_slurm(
            store, settings.slurm | {k: v if v != "" else None for k, v in given.items()}
        )
    elif given:
        raise RequestError(f"--{min(given).replace('_', '-')} is an option of SLURM. Add --slurm.")
    elif address is not None:
        address = _checked_scheduler(address, unencrypted, _HOW_TO_SWITCH if remembered else "")
    control.start_on(store, address, workers, unencrypted=unencrypted)
    list_(as_json, home)


def _set_checked_slurm(store: "Store", values: dict[str, Any]) -> None:
    """Store the options of the SLURM jobs, unless SLURM would refuse such a job."""
    from ngil_tui.jobs import cluster, control

    try:
        options = cluster.SlurmOptions.pick(values)
        cluster.require_dask("dask_jobqueue", "cryptography")
        from ngil_tui.jobs.cluster import slurm

        slurm.check(store, options)
    except cluster.ClusterError as error:
        raise RequestError(f"{error} The queue is left as it was.") from None
    control.set_slurm(store, options)
    size = f"{counted(options.cores, 'core')} and {options.memory} of memory"
    say(f"Each SLURM job has {size}, for a time of {options.time}.")


def _checked_scheduler(text: str, unencrypted: bool, advice: str) -> str:
    """Return a scheduler's address. Refuse one that is exposed, silent or has no usable worker."""
    import asyncio

    from ngil_tui.jobs import cluster

    try:
        address = cluster.clean_address(text)
        cluster.require_dask()
        from ngil_tui.jobs.cluster import link

        usable, refusals = asyncio.run(link.survey(address, unencrypted))
    except cluster.ClusterError as error:
        raise RequestError(f"{error} The queue is left as it was. {advice}".rstrip()) from None
    _say_notices(refusals)
    if refusals and not usable:
        raise RequestError(
            f"No worker at {address} can take runs. Start workers that have ngil {__version__}, "
            "with TLS if they are on other machines. The queue is left as it was."
        )
    joined = counted(usable, "worker") if usable else "no worker yet"
    say(f"The scheduler at {address} has {joined}.")
    return address


@app.command()
def wait(runs: OptionalRuns = None, as_json: AsJson = False, home: Home = None) -> None:
    """Wait for the queue, or for some runs. Exits with 1 if one failed or was lost."""
    from ngil_tui.jobs import control
    from store import queries, queue
    from store.tables import ACTIVE, Status

    store = open_store(home)
    with store.reading() as session:
        awaited = dict.fromkeys(common.find_ids(store, runs) if runs else queue.batch(session))
    said: list[str] = []
    with common.console(stderr=True).status("") as spinner:
        while True:
            with store.reading() as session:
                if not runs:
                    awaited |= dict.fromkeys(queries.ids(session, queue.WAITING | queue.WORKING))
                states = [run.status for run in queries.summaries_of(session, list(awaited))]
                settings = queue.settings(session)
            if not (left := sum(state in ACTIVE for state in states)):
                break
            for notice in settings.notices:
                if notice not in said:
                    spinner.console.print(plain(notice, "yellow"), soft_wrap=True)
            said = settings.notices
            if settings.paused and Status.RUNNING not in states:
                raise RequestError(
                    f"The queue is paused with {counted(left, 'run')} waiting. "
                    + _how_to_unpause(settings)
                )
            spinner.update(f"{len(states) - left} of {counted(len(states), 'run')} ended")
            time.sleep(_POLL_SECONDS)
            control.refresh(store)
    if not awaited:
        say("The queue is empty.")
    print_runs(store, sorted(awaited), as_json)
    if {Status.FAILED, Status.LOST} & set(states):
        raise typer.Exit(common.RUN_FAILED)
