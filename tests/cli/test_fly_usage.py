import pytest

from tests.support import invoke_wingline


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hold"], "give each --drone"),
        (["hodl", "--drone", "127.0.0.1"], "is not a command"),
        ([__file__, "--drone", "127.0.0.1"], "with --scene and --origin"),
        (["--drone", "127.0.0.1", "replace-plan", "--goal", "95,10"], "a latitude"),
        (["land", "--drone", "127.0.0.1", "--drone", "127.0.0.1:50055"], "each drone once"),
    ],
)
def test_bad_usage_exits_with_status_2(arguments, message):
    result = invoke_wingline("fly", *arguments)
    assert result.returncode == 2 and message in result.stderr
