"""Keys that are pressed while the form of a new run changes its fields."""

import asyncio

import pytest

from ngil_tui.dashboard.screens.new_run import NewRunScreen


def described(**sections):
    blank = {"help": "", "choices": [], "default": ""}
    return {key: blank | {"section": name} for name, keys in sections.items() for key in keys}


@pytest.fixture(autouse=True)
def no_planner(monkeypatch):
    """The tests give the planner's answers themselves, at the moment that they choose."""
    monkeypatch.setattr(NewRunScreen, "edited", lambda _: None)


async def answer(form, **sections):
    await form.show_checked({"fields": described(**sections), "runs": 1}).wait()


async def test_down_reaches_the_next_field_before_new_fields_are_laid_out(dashboard):
    async with dashboard() as user:
        await user.press("n")
        form = user.app.screen
        form.show_checked({"fields": described(Method=["epochs", "lr"]), "runs": 1})
        async with asyncio.timeout(60):
            while not ("lr" in form.fields and form.fields["lr"].is_mounted):
                await asyncio.sleep(0)
        await user.app._check_bindings("down", priority=True)
        assert form.focused is form.fields["dataset"].input


async def test_a_field_that_the_next_method_has_too_keeps_the_cursor(dashboard):
    async with dashboard() as user:
        await user.press("n")
        form = user.app.screen
        await answer(form, Method=["strength", "epochs"], Run=["threads"])
        await user.press(*["down"] * 6, "9", "down", "1")
        await answer(form, Method=["budget", "epochs", "lr"], Run=["threads"])
        await user.press("2", "down", "3", "up", "up", "4")
        assert form.options == {"method": "regnn", "budget": "4", "epochs": "12", "lr": "3"}
        shown = [words[1] for line in user.lines[9:16] if len(words := line.split()) > 1]
        assert [word for word in shown if word.isalpha()] == [
            *("Method", "budget", "epochs", "lr"),
            *("Run", "threads"),
        ]

        await answer(form, Method=["strength"])
        assert form.options == {"method": "regnn", "strength": "9"}


async def test_leaving_the_form_stops_its_work_before_its_widgets_go(dashboard):
    async with dashboard() as user:
        await user.press("n")
        form = user.app.screen

        async def reading():
            while True:
                form.query_one("#command")
                await asyncio.sleep(0)

        worker = form.run_worker(reading(), exit_on_error=False)
        await user.app.pop_screen()
        await asyncio.gather(worker.wait(), return_exceptions=True)
        assert worker.error is None or isinstance(worker.error, asyncio.CancelledError)
