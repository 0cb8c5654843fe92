"""Frames and themes, in which the dashboard departs from Textual's own ways."""

from textual.color import Color

from tests.support.runs import add_run


async def test_a_key_that_moves_widgets_paints_one_frame(dashboard, store, monkeypatch):
    add_run(store, [[90.0], [50.0, 90.0]])
    async with dashboard((120, 30)) as user:
        frames = []
        monkeypatch.setattr(user.app, "_display", lambda _, frame: frame and frames.append(frame))
        await user.press("slash")
        await user.app.screen.painted()
        assert len(frames) == 1


async def test_a_theme_reaches_the_screens_that_were_opened_before_and_after(dashboard):
    async with dashboard() as user:
        for keys in (["2", "T"], ["1"], ["T"], ["2"], ["T", "1"]):
            await user.press(*keys)
            wanted = Color.parse(user.app.current_theme.surface)
            assert user.app.screen.query_one("KeyBar").styles.background.hex == wanted.hex
        assert not user.app.current_theme.dark
