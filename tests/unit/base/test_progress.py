from pipeline.base.progress import track_progress


def test_nested_bar_writes_no_cursor_movement_to_a_log(capsys):
    with track_progress("Training", 2) as outer, track_progress("Scoring", 2) as inner:
        outer.refresh()
        inner.refresh()
    log = capsys.readouterr().err
    assert "Training" in log and "Scoring" in log
    assert "\x1b" not in log
